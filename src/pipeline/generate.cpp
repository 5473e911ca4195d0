#include "pipeline/generate.h"

#include <algorithm>

#include "base/error.h"
#include "base/progress.h"

namespace bitmill {
namespace {

// Passes text on, but holds back an ending that could grow into one of the stop texts.
class StopWatcher {
 public:
  StopWatcher(std::span<const std::string> stops, const TextSink& sink)
      : stops_(stops), sink_(sink) {}

  // Returns false at a stop text, which is left out.
  bool add(std::string_view piece) {
    text_ += piece;
    for (std::size_t start = sent_; start < text_.size(); ++start) {
      const std::string_view rest = std::string_view(text_).substr(start);
      if (std::any_of(stops_.begin(), stops_.end(), [&](const std::string& stop) {
            return !stop.empty() && rest.starts_with(stop);
          })) {
        text_.resize(start);
        return false;
      }
    }
    std::size_t safe = sent_;
    const auto could_grow = [&](const std::string& stop) {
      return stop.starts_with(std::string_view(text_).substr(safe));
    };
    while (safe < text_.size() && std::none_of(stops_.begin(), stops_.end(), could_grow)) ++safe;
    send_up_to(safe);
    return true;
  }

  std::string finish() {
    send_up_to(text_.size());
    return text_;
  }

 private:
  void send_up_to(std::size_t end) {
    if (end > sent_ && sink_) sink_(std::string_view(text_).substr(sent_, end - sent_));
    sent_ = end;
  }

  std::span<const std::string> stops_;
  const TextSink& sink_;
  std::string text_;
  std::size_t sent_ = 0;
};

}  // namespace

Generator::Generator(const Checkpoint& model, GenerateOptions options)
    : tokenizer_(with_context(model.origin, [&] { return Tokenizer(model.metadata); })),
      chat_template_(ChatTemplate::from(model.metadata, tokenizer_)),
      engine_(model),
      sequence_(engine_.config()) {
  set_options(std::move(options));
}

void Generator::set_options(GenerateOptions options) {
  options_ = std::move(options);
  const Index longest = engine_.config().context;
  context_ = options_.context > 0 ? std::min(options_.context, longest) : longest;
  sampler_ = Sampler(options_.sampling);
}

Reply Generator::complete(std::string_view prompt, const TextSink& sink) {
  std::vector<Token> tokens = tokenizer_.encode(prompt, Specials::kParse);
  const std::optional<Token> start = tokens.empty() ? tokenizer_.bos() : tokenizer_.start_token();
  if (start && (tokens.empty() || tokens[0] != *start)) tokens.insert(tokens.begin(), *start);
  return continue_from(std::move(tokens), sink);
}

Reply Generator::chat(std::vector<ChatMessage> messages, const TextSink& sink) {
  if (!chat_template_) fail("the model has no chat template; give one with --chat-template");
  const Index kept = !messages.empty() && messages[0].role == "system" ? 1 : 0;
  while (true) {
    std::vector<Token> prompt = chat_template_->encode(tokenizer_, messages, true);
    // A quarter of the context is kept for the answer.
    if (std::ssize(prompt) <= context_ - context_ / 4 || std::ssize(messages) < kept + 3) {
      return continue_from(std::move(prompt), sink);
    }
    messages.erase(messages.begin() + kept, messages.begin() + kept + 2);
  }
}

std::span<float> Generator::catch_up() {
  const Feed feed{&sequence_, std::span(tokens_).subspan(sequence_.length())};
  try {
    return engine_.advance({&feed, 1}).row(0);
  } catch (...) {
    tokens_.clear();  // Only some layers have moved on, so the next prompt must start afresh.
    throw;
  }
}

Reply Generator::continue_from(std::vector<Token> prompt, const TextSink& sink) {
  if (prompt.empty()) fail("the prompt is empty");
  if (std::ssize(prompt) >= context_) {
    fail("the prompt has {} tokens, which leaves no room in a context of {}", prompt.size(),
         context_);
  }
  // The last token always runs, for its logits.
  sequence_.truncate(
      std::mismatch(prompt.begin(), prompt.end() - 1, tokens_.begin(), tokens_.end()).first -
      prompt.begin());
  tokens_ = std::move(prompt);

  Reply reply;
  reply.prompt_tokens = std::ssize(tokens_) - sequence_.length();
  const Stopwatch clock;
  std::span<float> logits = catch_up();
  reply.prompt_seconds = clock.seconds();
  StopWatcher watcher(options_.stop_texts, sink);
  while (true) {
    const Token token =
        sampler_.sample(logits.first(std::min(std::ssize(logits), tokenizer_.size())), tokens_);
    if (tokenizer_.is_stop(token)) break;
    tokens_.push_back(token);
    reply.tokens.push_back(token);
    if (!watcher.add(tokenizer_.is_control(token) ? "" : tokenizer_.piece(token))) break;
    if (std::ssize(reply.tokens) == options_.most_tokens || std::ssize(tokens_) == context_) {
      reply.end = std::ssize(tokens_) == context_ ? Reply::End::kContext : Reply::End::kLength;
      break;
    }
    logits = catch_up();
  }
  reply.text = watcher.finish();
  reply.generation_seconds = clock.seconds() - reply.prompt_seconds;
  return reply;
}

}  // namespace bitmill
