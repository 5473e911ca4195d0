#include "text/chat_template.h"

#include <array>

#include "base/error.h"
#include "text/jinja/printing.h"
#include "text/jinja/template.h"
#include "text/tokenizer_spec.h"

namespace bitmill {
namespace {

using jinja::Arguments;
using jinja::Dict;
using jinja::Function;
using jinja::Value;

Value raise_exception(const Arguments& arguments) {
  fail("{:.1000}", jinja::to_text(arguments.get(0, "message")));
}

Function strftime_at(std::optional<std::time_t> fixed) {
  const std::time_t moment = fixed.value_or(std::time(nullptr));
  std::tm parts{};
  (fixed ? gmtime_r : localtime_r)(&moment, &parts);
  return [parts](const Arguments& arguments) -> Value {
    std::array<char, 256> text{};
    const Value format = arguments.get(0, "format");
    return std::string(text.data(),
                       std::strftime(text.data(), text.size(), format.string().c_str(), &parts));
  };
}

Value to_value(std::span<const ChatMessage> messages) {
  jinja::List list;
  for (const ChatMessage& message : messages) {
    list.emplace_back(Dict{{"role", message.role}, {"content", message.content}});
  }
  return Value(std::move(list));
}

}  // namespace

struct ChatTemplate::State {
  std::string source;
  Dict special_tokens;
};

std::optional<ChatTemplate> ChatTemplate::from(const Metadata& metadata,
                                               const Tokenizer& tokenizer) {
  auto source = metadata.text(kChatTemplateKey);
  if (!source || source->empty()) return std::nullopt;
  State state{std::move(*source), {}};
  for (const auto& [name, id] : {std::pair("bos_token", tokenizer.bos()),
                                 {"eos_token", tokenizer.eos()},
                                 {"unk_token", tokenizer.unknown()},
                                 {"pad_token", tokenizer.padding()}}) {
    if (id) state.special_tokens.emplace_back(name, tokenizer.piece(*id));
  }
  return ChatTemplate(std::make_shared<const State>(std::move(state)));
}

std::string ChatTemplate::render(std::span<const ChatMessage> messages,
                                 bool add_generation_prompt) const {
  return with_context("chat template", [&] {
    Dict variables = {{"messages", to_value(messages)},
                      {"add_generation_prompt", add_generation_prompt},
                      {"tools", nullptr},
                      {"documents", nullptr},
                      {"raise_exception", Value(Function(raise_exception))},
                      {"strftime_now", Value(strftime_at(time_))}};
    variables.insert(variables.end(), state_->special_tokens.begin(), state_->special_tokens.end());
    return jinja::render(jinja::parse(state_->source), std::move(variables));
  });
}

std::vector<Token> ChatTemplate::encode(const Tokenizer& tokenizer,
                                        std::span<const ChatMessage> messages,
                                        bool add_generation_prompt) const {
  std::vector<ChatMessage> escaped(messages.begin(), messages.end());
  for (ChatMessage& message : escaped) {
    if (message.role != "assistant") message.content = tokenizer.escape(message.content);
  }
  return tokenizer.encode_escaped(render(escaped, add_generation_prompt));
}

}  // namespace bitmill
