#pragma once

#include <bitmill/jobs.h>

#include <functional>
#include <memory>
#include <variant>

#pragma GCC visibility push(default)
namespace bitmill {

struct Message {
  std::string role;
  std::string content;
};

struct Generated {
  std::string text;
  std::vector<std::int32_t> ids;
  std::string end;                 // "stop", "length" or "context".
  std::int64_t prompt_tokens = 0;  // Those that had to be run.
  double prompt_seconds = 0;
  double generation_seconds = 0;
};

// A model held in memory. What a prompt shares with the last text is not run again.
class LoadedModel {
 public:
  // A string is the user's message, or with --raw or no chat template, a text to continue.
  using Prompt = std::variant<std::string, std::vector<Message>>;
  // Is given a reply as it is written, in pieces that need not be whole characters.
  using Listener = std::function<void(std::string_view)>;

  // The options are those of `bitmill run` that say which model, and where it runs.
  explicit LoadedModel(const std::string& model, const Words& options = {},
                       Reporter* reporter = nullptr);
  LoadedModel(LoadedModel&&) noexcept;
  LoadedModel& operator=(LoadedModel&&) noexcept;
  ~LoadedModel();

  // These options are its others, such as {"--temperature", "0", "--max-tokens", "100"}.
  Generated generate(const Prompt& prompt, const Words& options = {}, const Listener& listener = {},
                     Reporter* reporter = nullptr);

 private:
  struct __attribute__((visibility("hidden"))) State;
  std::unique_ptr<State> state_;
};

}  // namespace bitmill
#pragma GCC visibility pop
