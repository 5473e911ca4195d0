#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "containers/json_file.h"
#include "text/text_file.h"

namespace bitmill::cli {
namespace {

std::vector<ChatMessage> read_messages(const std::string& path) {
  const Json list = read_json(path);
  return with_json_context(path, [&] {
    if (!list.is_array()) fail("expected a list of messages, each with a role and content");
    std::vector<ChatMessage> messages;
    for (const Json& message : list)
      messages.push_back({message.at("role"), message.at("content")});
    return messages;
  });
}

Document describe_reply(const Reply& reply) {
  return {{"text", reply.text},
          {"ids", reply.tokens},
          {"end", name_of_end(reply.end)},
          {"prompt_tokens", reply.prompt_tokens},
          {"prompt_seconds", reply.prompt_seconds},
          {"generation_seconds", reply.generation_seconds}};
}

// Answers one prompt after another, remembering them if it is a chat.
class Conversation {
 public:
  Conversation(const Checkpoint& model, const RunOptions& options, const JsonSink& json)
      : generator_(model, options.generation),
        chats_(generator_.can_chat() && !options.raw),
        prints_(!json) {
    if (options.system && !chats_) fail("{}: --system needs a chat template", model.origin);
    if (options.system) opening_.push_back({"system", *options.system});
    clear();
  }

  void clear() { messages_ = opening_; }

  Document answer(const std::string& prompt) {
    const TextSink sink = [&](std::string_view text) {
      if (!prints_) return;
      fmt::print("{}", to_terminal_ ? printable(text, "\n\t") : std::string(text));
      std::fflush(stdout);
    };
    messages_.push_back({"user", prompt});
    const Reply reply =
        chats_ ? generator_.chat(messages_, sink) : generator_.complete(prompt, sink);
    messages_.push_back({"assistant", reply.text});
    sink("\n");
    if (reply.end == Reply::End::kContext)
      notice("The reply stops here because the context is full.");
    return describe_reply(reply);
  }

 private:
  Generator generator_;
  bool chats_;
  bool prints_;
  bool to_terminal_ = isatty(STDOUT_FILENO) != 0;
  std::vector<ChatMessage> opening_;
  std::vector<ChatMessage> messages_;
};

}  // namespace

const char* name_of_end(Reply::End end) {
  return std::array{"stop", "length", "context"}[std::to_underlying(end)];
}

void tokenize_command(const TokenizeOptions& options, const JsonSink& json) {
  const Metadata metadata = open_tokenizer_metadata(options.model);
  const Tokenizer tokenizer =
      with_context(options.model.model, [&] { return Tokenizer(metadata); });
  Document document;
  std::vector<Token> tokens;
  if (!options.chat_file.empty()) {
    const std::vector<ChatMessage> messages = read_messages(options.chat_file);
    with_context(options.model.model, [&] {
      const auto chat_template = ChatTemplate::from(metadata, tokenizer);
      if (!chat_template) fail("has no chat template; give one with --chat-template");
      document["text"] = chat_template->render(messages, true);
      tokens = chat_template->encode(tokenizer, messages, true);
    });
  } else {
    if (!options.text && options.file.empty() && isatty(STDIN_FILENO) != 0)
      fail("give a TEXT, or --file FILE");
    const std::string text =
        options.text ? *options.text
                     : read_text_file(options.file.empty() ? "/dev/stdin" : options.file);
    tokens = tokenizer.encode(text, Specials::kParse);
    if (const auto start = tokenizer.start_token()) tokens.insert(tokens.begin(), *start);
    if (const auto end = tokenizer.end_token()) tokens.push_back(*end);
  }
  std::string ids;
  for (const Token token : tokens) {
    if (!ids.empty()) ids += json ? ", " : " ";
    ids += fmt::format_int(token).c_str();
  }
  if (!json) {
    fmt::print("{}\n", ids);
  } else if (document.is_null()) {
    json("{\"ids\": [" + ids + "]}");  // On one line, as there may be millions.
  } else {
    document["ids"] = tokens;
    send(json, document);
  }
}

void run_command(const RunOptions& options, const JsonSink& json) {
  const std::optional<std::string> prompt =
      options.prompt_file.empty() ? options.prompt : read_text_file(options.prompt_file);
  const Checkpoint model = open_checkpoint(options.model);
  Conversation conversation(model, options, json);
  if (prompt) {
    const Document reply = conversation.answer(*prompt);
    if (json) send(json, reply);
    return;
  }
  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive)
    fmt::print(stderr,
               "Type a message. End a line with \\ to go on; /clear forgets; Ctrl-D leaves.\n");
  Document replies = Document::array();
  std::string message;
  for (std::string line;;) {
    if (interactive) fmt::print(stderr, "{}", message.empty() ? "\n> " : "  ");
    if (!std::getline(std::cin, line)) break;
    if (line.ends_with('\r')) line.pop_back();
    message += line;
    if (line.ends_with('\\')) {
      message.back() = '\n';
      continue;
    }
    if (message == "/clear") {
      conversation.clear();
    } else if (!message.empty()) {
      replies.push_back(conversation.answer(message));
    }
    message.clear();
  }
  if (json) send(json, replies);
}

}  // namespace bitmill::cli
