#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "model/layer_stream.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace bitmill {

// Turns the built-in text, or the user's, into one model's tokens. Every Text that it gives starts
// as the model expects a text to, and is at most `context` long.
class Corpus {
 public:
  Corpus(const Checkpoint& model, Index context);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  Index context() const { return context_; }

  // At most `tokens` tokens, with every kind of text in proportion.
  std::vector<Text> built_in(Index tokens) const;
  // At most `tokens` tokens, shared evenly among the files, each read from its start.
  std::vector<Text> from_files(std::span<const std::filesystem::path> files, Index tokens) const;
  std::vector<Text> seeds() const;
  // The first `count` passages of the check text, each cut to `length`.
  std::vector<Text> check(Index count, Index length) const;

 private:
  struct Passage {
    Text tokens;
    bool is_chat;
  };

  std::vector<Text> from_file(const std::filesystem::path& file, Index tokens) const;
  Passage encode(std::string_view passage) const;
  Text encode_chat(std::span<const ChatMessage> messages) const;
  Text standing_alone(Passage passage) const;
  void cut(std::span<const Token> tokens, std::vector<Text>& texts) const;

  Tokenizer tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  Index context_;
};

}  // namespace bitmill
