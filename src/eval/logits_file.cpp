#include "eval/logits_file.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "containers/bytes.h"
#include "eval/chunks.h"

namespace bitmill {
namespace {

constexpr std::string_view kMagic = "_logits_";
// The codes span this much below the likeliest token, and a KL leaves out what is less likely than
// exp(-kDepth): the many codes of zero would otherwise add up to a probability that is not there.
constexpr float kDepth = 16;
// So unlikely as to add nothing, and finite, so that no product is NaN.
constexpr float kLeftOut = -80;

using Code = std::uint16_t;

// Before each position's codes.
struct RowPrefix {
  float scale;
  float minimum;

  float value_of(Code code) const { return minimum + scale * static_cast<float>(code); }
};

Index row_bytes(Index vocabulary) {
  return Index{sizeof(RowPrefix)} + round_up(vocabulary, 2) * Index{sizeof(Code)};
}

void encode_row(std::span<const float> values, float top, std::byte* row) {
  const float minimum = std::max(*std::min_element(values.begin(), values.end()), top - kDepth);
  const RowPrefix prefix{(top - minimum) / UINT16_MAX, minimum};
  write_as(row, prefix);
  row += sizeof prefix;
  const float inverse = prefix.scale > 0 ? 1 / prefix.scale : 0;
  for (const float value : values) {
    const float code =
        value > minimum ? std::min<float>((value - minimum) * inverse, UINT16_MAX) : 0;
    write_as(row, static_cast<Code>(std::lrint(code)));
    row += sizeof(Code);
  }
  if (values.size() % 2 != 0) write_as(row, Code{0});
}

Code code_in(const std::byte* row, Index token) {
  return read_as<Code>(row + sizeof(RowPrefix) + token * sizeof(Code));
}

// Returns the first of the likeliest tokens.
Index decode_row(const std::byte* row, std::span<float> values) {
  const auto prefix = read_as<RowPrefix>(row);
  Index likeliest = 0;
  Code highest = 0;
  for (Index token = 0; token < std::ssize(values); ++token) {
    const Code code = code_in(row, token);
    const float value = prefix.value_of(code);
    values[token] = value <= -kDepth ? kLeftOut : value;
    if (code <= highest) continue;
    highest = code;
    likeliest = token;
  }
  return likeliest;
}

}  // namespace

LogitsReader::LogitsReader(const std::filesystem::path& path) : file_(path) {
  with_context(path.string(), [&] { read_header(); });
}

void LogitsReader::read_header() {
  refuse_lfs_pointer(as_text(file_.bytes()));
  if (!as_text(file_.bytes()).starts_with(kMagic)) {
    fail("not a KL base file; llama-perplexity writes one with --kl-divergence-base alone");
  }
  ByteReader reader(file_.bytes(), INT64_MAX);
  reader.take(kMagic.size());
  const Index context = reader.next<std::int32_t>();
  vocabulary_ = reader.next<std::int32_t>();
  const Index count = reader.next<std::int32_t>();
  if (scored_in_chunk(context) < 1 || vocabulary_ < 1 || count < 1) {
    fail("damaged: it claims {} chunks of {} tokens, and a vocabulary of {}", count, context,
         vocabulary_);
  }
  reader.expect(count * context, sizeof(Token));
  offset_ = reader.position() + count * context * Index{sizeof(Token)};
  const Index whole_chunks =
      (std::ssize(file_.bytes()) - offset_) / row_bytes(vocabulary_) / scored_in_chunk(context);
  if (whole_chunks < count) fail("truncated: it holds {} of its {} chunks", whole_chunks, count);
  chunks_.assign(count, Text(context));
  for (Text& chunk : chunks_) {
    for (Token& token : chunk) {
      token = reader.next<Token>();
      if (token < 0 || token >= vocabulary_) fail("damaged: {} is not a token", token);
    }
  }
}

void LogitsReader::predict(std::span<const Token> next, Predictions& predictions) {
  const Index count = std::ssize(next);
  const auto rows = file_.bytes().subspan(offset_, count * row_bytes(vocabulary_));
  offset_ += std::ssize(rows);
  predictions.reshape(count, vocabulary_);
  parallel_for(count, [&](Index i) {
    const std::byte* row = &rows[i * row_bytes(vocabulary_)];
    predictions.likeliest[i] = decode_row(row, predictions.log_probabilities.view().row(i));
    predictions.losses[i] = -read_as<RowPrefix>(row).value_of(code_in(row, next[i]));
  });
  file_.release(rows);
}

LogitsWriter::LogitsWriter(const std::filesystem::path& path, Predictor& source, Index vocabulary,
                           std::span<const Text> chunks)
    : file_(path), source_(source) {
  const Index context = std::ssize(chunks.front());
  std::string header(kMagic);
  for (const Index size : {context, vocabulary, std::ssize(chunks)}) {
    append_bytes(header, static_cast<std::int32_t>(size));
  }
  for (const Text& chunk : chunks) header += as_text(std::as_bytes(std::span(chunk)));
  offset_ = std::ssize(header);
  file_.reserve(offset_ + std::ssize(chunks) * scored_in_chunk(context) * row_bytes(vocabulary));
  file_.write_at(0, std::as_bytes(std::span(header)));
}

void LogitsWriter::predict(std::span<const Token> next, Predictions& predictions) {
  source_.predict(next, predictions);
  const ConstMatrixView values = predictions.log_probabilities.view();
  const Index size = row_bytes(values.cols);
  parallel_for(values.rows, [&](Index i) {
    thread_local Buffer<std::byte> buffer;
    const std::span row(buffer.at_least(size), size);
    encode_row(values.row(i), values[i][predictions.likeliest[i]], row.data());
    file_.write_at(offset_ + i * size, row);
  });
  offset_ += values.rows * size;
}

}  // namespace bitmill
