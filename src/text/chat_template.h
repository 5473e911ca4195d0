#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "containers/metadata.h"
#include "text/tokenizer.h"

namespace bitmill {

struct ChatMessage {
  std::string role;
  std::string content;
};

// Turns a conversation into the prompt that the model was trained on, as transformers does.
class ChatTemplate {
 public:
  // Nothing if the model has no template. One that we cannot parse fails only when it is used.
  static std::optional<ChatTemplate> from(const Metadata& metadata, const Tokenizer& tokenizer);

  // Some templates print the date. They get this moment, in UTC, in place of the local clock.
  void set_time(std::time_t time) { time_ = time; }

  // An Error gives the template's line; a template may itself refuse, say, a system message.
  std::string render(std::span<const ChatMessage> messages, bool add_generation_prompt) const;

  // The ids of `render`, except that a control token spelled in a message stays text. The
  // assistant's own messages are exempt: models mark their reasoning with such tokens. The template
  // supplies the start token if the model wants one.
  std::vector<Token> encode(const Tokenizer& tokenizer, std::span<const ChatMessage> messages,
                            bool add_generation_prompt) const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
  std::optional<std::time_t> time_;
};

}  // namespace bitmill
