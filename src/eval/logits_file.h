#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/mapped_file.h"
#include "base/output.h"
#include "eval/predictor.h"

// llama-perplexity's KL base file: the tokens of some chunks, and then, for each position that
// counts, a model's log-probabilities in 16 bits. It is often many gigabytes, so both directions
// take a few positions at a time.
namespace bitmill {

class LogitsReader final : public Predictor {
 public:
  // Checks the header, the tokens and the length.
  explicit LogitsReader(const std::filesystem::path& path);

  Index vocabulary() const { return vocabulary_; }
  // As `cut_into_chunks` gave them.
  const std::vector<Text>& chunks() const { return chunks_; }

  void predict(std::span<const Token> next, Predictions& predictions) override;

 private:
  void read_header();

  MappedFile file_;
  Index vocabulary_ = 0;
  std::vector<Text> chunks_;
  Index offset_ = 0;
};

// Passes on another's predictions for `chunks`, and saves them as they go by.
class LogitsWriter final : public Predictor {
 public:
  // Fails at once if the disk has no room. `source` must outlive this.
  LogitsWriter(const std::filesystem::path& path, Predictor& source, Index vocabulary,
               std::span<const Text> chunks);

  Index layers() const override { return source_.layers(); }
  void read(std::span<const Text> texts, Index first_scored, Progress& progress) override {
    source_.read(texts, first_scored, progress);
  }
  void predict(std::span<const Token> next, Predictions& predictions) override;

 private:
  OutputFile file_;
  Predictor& source_;
  Index offset_ = 0;
};

}  // namespace bitmill
