#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/engine.h"
#include "model/sampler.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace bitmill {

struct GenerateOptions {
  SamplingOptions sampling{.top_k = 40, .top_p = 0.95F, .min_p = 0.05F, .temperature = 0.8F};
  Index most_tokens = 0;  // For each reply; zero for no limit but the context.
  Index context = 0;      // Zero for the model's own.
  std::vector<std::string> stop_texts;
};

struct Reply {
  enum class End { kStop, kLength, kContext };

  std::string text;
  std::vector<Token> tokens;
  End end = End::kStop;
  Index prompt_tokens = 0;  // Those that had to be run.
  double prompt_seconds = 0;
  double generation_seconds = 0;
};

// Is given a reply as it is written, in pieces that need not be whole characters.
using TextSink = std::function<void(std::string_view)>;

// Writes with one model. What a prompt shares with the last text is not run again.
class Generator {
 public:
  // The checkpoint must outlive this.
  Generator(const Checkpoint& model, GenerateOptions options);

  // For the replies to come.
  void set_options(GenerateOptions options);

  bool can_chat() const { return chat_template_.has_value(); }

  Reply complete(std::string_view prompt, const TextSink& sink);
  // Answers the last message. The oldest turns are left out if the context is too short for all.
  Reply chat(std::vector<ChatMessage> messages, const TextSink& sink);

 private:
  Reply continue_from(std::vector<Token> prompt, const TextSink& sink);
  std::span<float> catch_up();

  GenerateOptions options_;
  Tokenizer tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  Engine engine_;
  Index context_ = 0;
  Sequence sequence_;
  Sampler sampler_{{}};
  std::vector<Token> tokens_;
};

}  // namespace bitmill
