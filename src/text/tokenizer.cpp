#include "text/tokenizer.h"

#include <algorithm>

#include "text/bpe/added_tokens.h"
#include "text/bpe/word_encoder.h"
#include "text/tokenizer_spec.h"
#include "text/unicode.h"

namespace bitmill {
namespace {

// No UTF-8 text has this byte. Put inside a token's spelling, it hides the token from the search.
constexpr char kEscape = '\xFF';

std::string normalize(const TokenizerSpec& spec, std::string_view text) {
  std::string result = spec.nfc ? to_nfc(text) : std::string(text);
  if (spec.byte_level || spec.prepend_scheme) return result;
  if (spec.always_prepend && !result.empty()) result.insert(result.begin(), ' ');
  return replace_all(result, " ", kSpaceMark);
}

// What the Metaspace and ByteLevel pre-tokenizers do before they split.
std::string mark_spaces(const TokenizerSpec& spec, std::string text, bool starts_text) {
  if (!spec.prepend_scheme || text.empty()) return text;
  const std::string_view space = spec.byte_level ? " " : kSpaceMark;
  text = replace_all(text, " ", space);
  const bool wanted = spec.prepend_scheme == PrependScheme::kAlways ||
                      (spec.prepend_scheme == PrependScheme::kFirst && starts_text);
  if (wanted && !text.starts_with(space)) text.insert(0, space);
  return text;
}

enum class Search { kAsWritten, kNormalized, kControl };

AddedTokenFinder make_finder(const TokenizerSpec& spec, Search search) {
  std::vector<AddedTokenFinder::Entry> entries;
  for (const AddedToken& token : spec.added) {
    const bool control = spec.is_control(token.id);
    const bool normalized = search == Search::kNormalized;
    if (search == Search::kControl ? !control : token.normalized != normalized) continue;
    const std::string& text = spec.tokens[token.id];
    entries.push_back({normalized ? normalize(spec, text) : text, token, control});
  }
  return AddedTokenFinder(std::move(entries));
}

}  // namespace

struct Tokenizer::State {
  TokenizerSpec spec;
  WordEncoder words{spec};
  AddedTokenFinder as_written = make_finder(spec, Search::kAsWritten);
  AddedTokenFinder normalized = make_finder(spec, Search::kNormalized);
  AddedTokenFinder control = make_finder(spec, Search::kControl);

  explicit State(const Metadata& metadata) : spec(read_tokenizer_keys(metadata)) {}

  bool has(Token token) const { return token >= 0 && token < spec.size(); }

  std::vector<Token> encode(std::string_view text, bool find_control, bool escaped) const {
    Encoding encoding(text.size());
    bool starts_text = true;
    const auto append = [&](Token token) {
      if (token != kNoToken) encoding.tokens.push_back(token);
      starts_text = false;
    };
    for (const auto& outer : as_written.split(text, find_control)) {
      const std::string normal = normalize(spec, outer.text);
      for (const auto& inner : normalized.split(normal, find_control)) {
        std::string plain(inner.text);
        if (escaped) std::erase(plain, kEscape);
        words.encode(mark_spaces(spec, std::move(plain), starts_text), encoding);
        append(inner.token);
      }
      append(outer.token);
    }
    return std::move(encoding.tokens);
  }
};

Tokenizer::Tokenizer(const Metadata& metadata) : state_(std::make_unique<State>(metadata)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, Specials specials) const {
  return state_->encode(text, specials == Specials::kParse, false);
}

std::string Tokenizer::escape(std::string_view text) const {
  // Normalization could otherwise make a spelling out of other characters.
  const std::string normal = state_->spec.nfc ? to_nfc(text) : std::string(text);
  std::string escaped;
  for (std::string_view rest = normal; !rest.empty(); rest.remove_prefix(1)) {
    escaped += rest[0];
    if (state_->control.at_start(rest) != nullptr) escaped += kEscape;
  }
  return escaped;
}

std::vector<Token> Tokenizer::encode_escaped(std::string_view text) const {
  return state_->encode(text, true, true);
}

std::string Tokenizer::piece(Token token) const {
  const TokenizerSpec& spec = state_->spec;
  if (!state_->has(token) || spec.types[token] == TokenType::kUnused) return {};
  const std::string& text = spec.tokens[token];
  if (spec.is_control(token)) return text;
  if (spec.byte_level)
    return spec.types[token] == TokenType::kUserDefined ? text : from_printable(text);
  if (const auto byte = byte_of_token(text)) return {static_cast<char>(*byte)};
  return replace_all(text, kSpaceMark, " ");
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) text += piece(token);
  return text;
}

Index Tokenizer::size() const { return state_->spec.size(); }

bool Tokenizer::is_control(Token token) const {
  return state_->has(token) && state_->spec.is_control(token);
}

bool Tokenizer::is_stop(Token token) const {
  const TokenizerSpec& spec = state_->spec;
  return state_->has(token) &&
         (std::ranges::contains(spec.stops, token) || spec.stops_by_name(token));
}

std::optional<Token> Tokenizer::bos() const { return state_->spec.bos; }
std::optional<Token> Tokenizer::eos() const { return state_->spec.eos; }
std::optional<Token> Tokenizer::unknown() const { return state_->spec.unknown; }
std::optional<Token> Tokenizer::padding() const { return state_->spec.padding; }

std::optional<Token> Tokenizer::start_token() const {
  return state_->spec.add_bos ? bos() : std::nullopt;
}

std::optional<Token> Tokenizer::end_token() const {
  return state_->spec.add_eos ? eos() : std::nullopt;
}

}  // namespace bitmill
