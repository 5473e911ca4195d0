#include "text/sentence_piece.h"

#include <cmath>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "containers/bytes.h"
#include "text/unicode.h"

namespace bitmill {
namespace {

using Message = protozero::pbf_reader;

// Fields are numbered as in sentencepiece_model.proto, and settings start at its defaults.
constexpr std::uint32_t whole_field(std::uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::varint);
}
constexpr std::uint32_t float_field(std::uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::fixed32);
}
constexpr std::uint32_t bytes_field(std::uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited);
}

struct PieceSettings {
  bool is_bpe = false;
  bool byte_fallback = false;
  bool marks_word_ends = false;
  Token bos = 1;
  Token eos = 2;
  Token padding = -1;
  bool maps_characters = false;
  bool adds_space = true;
  bool removes_spaces = true;
  bool marks_spaces = true;
};

void read_piece(Message piece, TokenizerSpec& spec) {
  std::string text;
  float score = 0;
  TokenType type = TokenType::kNormal;  // GGUF took its numbers from here.
  while (piece.next()) {
    switch (piece.tag_and_type()) {
      case bytes_field(1):
        text = piece.get_string();
        break;
      case float_field(2):
        score = piece.get_float();
        break;
      case whole_field(3):
        type = TokenType{piece.get_enum()};
        break;
      default:
        piece.skip();
    }
  }
  const auto id = static_cast<Token>(spec.size());
  if (id == kMostTokens) fail("more than the limit of {} tokens", kMostTokens);
  if (text.size() > kLongestToken)
    fail("token {} is over the limit of {} bytes", id, kLongestToken);
  if (text.empty() || std::isnan(score) || type < TokenType::kNormal || type > TokenType::kByte) {
    fail("token {} is damaged", id);
  }
  // Such a token is looked for in text that still has its spaces.
  if (type == TokenType::kUserDefined) text = replace_all(text, kSpaceMark, " ");
  spec.tokens.push_back(std::move(text));
  spec.scores.push_back(score);
  spec.types.push_back(type);
  if (type == TokenType::kUserDefined || spec.is_control(id)) spec.added.push_back({id});
}

void read_trainer_settings(Message trainer, PieceSettings& settings) {
  constexpr int kBpe = 2;
  while (trainer.next()) {
    switch (trainer.tag_and_type()) {
      case whole_field(3):
        settings.is_bpe = trainer.get_enum() == kBpe;
        break;
      case whole_field(24):
        settings.marks_word_ends = trainer.get_uint32() != 0;
        break;
      case whole_field(35):
        settings.byte_fallback = trainer.get_uint32() != 0;
        break;
      case whole_field(41):
        settings.bos = trainer.get_int32();
        break;
      case whole_field(42):
        settings.eos = trainer.get_int32();
        break;
      case whole_field(43):
        settings.padding = trainer.get_int32();
        break;
      default:
        trainer.skip();
    }
  }
}

void read_normalizer_settings(Message normalizer, PieceSettings& settings) {
  while (normalizer.next()) {
    switch (normalizer.tag_and_type()) {
      case bytes_field(2):
        settings.maps_characters = !normalizer.get_view().empty();
        break;
      case whole_field(3):
        settings.adds_space = normalizer.get_uint32() != 0;
        break;
      case whole_field(4):
        settings.removes_spaces = normalizer.get_uint32() != 0;
        break;
      case whole_field(5):
        settings.marks_spaces = normalizer.get_uint32() != 0;
        break;
      default:
        normalizer.skip();
    }
  }
}

void read_piece_model(Message model, TokenizerSpec& spec, PieceSettings& settings) {
  while (model.next()) {
    switch (model.tag_and_type()) {
      case bytes_field(1):
        read_piece(model.get_message(), spec);
        break;
      case bytes_field(2):
        read_trainer_settings(model.get_message(), settings);
        break;
      case bytes_field(3):
        read_normalizer_settings(model.get_message(), settings);
        break;
      default:
        model.skip();
    }
  }
}

}  // namespace

TokenizerSpec spec_from_sentence_piece(std::string_view model) {
  constexpr std::string_view kWayOut =
      "if transformers loads it, AutoTokenizer's save_pretrained writes a tokenizer.json";
  refuse_lfs_pointer(model);
  TokenizerSpec spec;
  PieceSettings settings;
  try {
    read_piece_model(Message(model.data(), model.size()), spec, settings);
  } catch (const protozero::exception&) {
    spec = {};
  }
  if (spec.size() == 0) fail("damaged, or not a SentencePiece model; {}", kWayOut);
  if (!settings.is_bpe || !settings.byte_fallback) {
    fail("of SentencePiece's models, only BPE with byte fallback is supported");
  }
  if (settings.maps_characters || settings.removes_spaces || !settings.marks_spaces ||
      settings.marks_word_ends) {
    fail("it normalizes text in a way that llama.cpp does not, so it would get other tokens");
  }
  const auto if_token = [&](Token id) {
    return id >= 0 && id < spec.size() ? std::optional(id) : std::nullopt;
  };
  spec.byte_level = false;
  spec.always_prepend = settings.adds_space;
  spec.bos = if_token(settings.bos);
  spec.eos = if_token(settings.eos);
  spec.padding = if_token(settings.padding);
  spec.unknown = spec.fallback();
  spec.add_bos = true;
  return spec;
}

}  // namespace bitmill
