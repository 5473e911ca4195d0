#include "eval/evaluation_text.h"

#include <utility>

#include "eval/records.h"
#include "text/strings.h"
#include "text/text_file.h"

namespace bitmill {
namespace {

bool is_message(const Json& value) { return value.contains("role") || value.contains("from"); }

// In OpenAI's form, whose content may be a list of parts, or in ShareGPT's.
ChatMessage message_in(const Json& value) {
  if (value.contains("from")) {
    const auto speaker = value.at("from").get<std::string>();
    return {speaker == "human" ? "user"
            : speaker == "gpt" ? "assistant"
                               : speaker,
            value.at("value")};
  }
  ChatMessage message{value.at("role"), {}};
  const Json& content = value.at("content");
  for (const Json& part : content) {
    message.content += (part.is_object() ? part.at("text") : part).get<std::string>();
  }
  return message;
}

class Reader {
 public:
  void add(const Json& value) {
    if (is_message(value)) return add_message(message_in(value));
    in_conversation_ = false;
    for (const char* key : {"messages", "conversations"}) {
      if (value.contains(key)) return add(value.at(key));
    }
    if (value.is_array()) {
      for (const Json& item : value) add(item);
      in_conversation_ = false;
    } else if (value.contains("text")) {
      add_passage(value.at("text"));
      has_texts_ = true;
    } else {
      fail(R"(expected "messages", "conversations", "role" or "text")");
    }
  }

  NamedText finish(const std::string& name) {
    if (has_texts_ && !text_.conversations.empty()) fail("{}: mixes texts and conversations", name);
    text_.name = name;
    return std::move(text_);
  }

 private:
  void add_passage(const std::string& passage) {
    if (!text_.contents.empty()) text_.contents += "\n\n";
    text_.contents += passage;
  }

  void add_message(ChatMessage message) {
    add_passage(message.content);
    if (!std::exchange(in_conversation_, true)) text_.conversations.emplace_back();
    text_.conversations.back().push_back(std::move(message));
  }

  NamedText text_;
  bool in_conversation_ = false;
  bool has_texts_ = false;
};

}  // namespace

bool holds_records(const std::filesystem::path& path) {
  const std::string ending = lower_case(path.extension().string());
  return ending == ".jsonl" || ending == ".ndjson" || ending == ".json";
}

NamedText read_evaluation_text(const std::filesystem::path& path) {
  std::string contents = read_text_file(path);
  if (!holds_records(path)) return text_of_file(path, std::move(contents));
  Reader reader;
  for (const Record& record : json_records(path, contents)) {
    record.examine([&] { reader.add(record.fields); });
  }
  return reader.finish(path);
}

}  // namespace bitmill
