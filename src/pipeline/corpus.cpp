#include "pipeline/corpus.h"

#include <algorithm>

#include "base/error.h"
#include "eval/evaluation_text.h"
#include "pipeline/built_in_text.h"
#include "text/strings.h"
#include "text/text_file.h"

namespace bitmill {
namespace {

// For templates that print the date: 1 January 2025, so that every run gives the same bytes.
constexpr std::time_t kFixedTime = 1735689600;

// The format of these files is in data/README.md.
std::vector<std::string_view> passages_of(std::string_view file) {
  if (file.ends_with('\n')) file.remove_suffix(1);
  return split_at(file, "\n%%%\n");
}

std::vector<ChatMessage> turns_of(std::string_view passage) {
  std::vector<ChatMessage> messages;
  for (const std::string_view turn : split_at(passage.substr(2), "\n%%")) {
    const std::size_t line_end = turn.find('\n');
    messages.push_back(
        {std::string(turn.substr(0, line_end)), std::string(turn.substr(line_end + 1))});
  }
  return messages;
}

// Each kind is spread evenly, so that any start of the list is a fair sample.
std::vector<std::string_view> interleaved_passages() {
  std::vector<std::pair<double, std::string_view>> placed;
  for (const std::string_view file : built_in::calibration_files()) {
    const std::vector<std::string_view> passages = passages_of(file);
    // A stride near the golden section, so that neighbours in a file, which are alike, part ways.
    double place = 0.618034 * static_cast<double>(placed.size());
    for (const std::string_view passage : passages) {
      place += 0.618034;
      placed.emplace_back(place - std::floor(place), passage);
    }
  }
  std::sort(placed.begin(), placed.end());
  std::vector<std::string_view> passages;
  passages.reserve(placed.size());
  for (const auto& [place, passage] : placed) passages.push_back(passage);
  return passages;
}

void keep_tokens(std::vector<Text>& texts, Index tokens) {
  for (Text& text : texts) {
    text.resize(std::min(std::ssize(text), tokens));
    tokens -= std::ssize(text);
  }
  std::erase_if(texts, [](const Text& text) { return text.empty(); });
}

}  // namespace

Corpus::Corpus(const Checkpoint& model, Index context)
    : tokenizer_(with_context(model.origin, [&] { return Tokenizer(model.metadata); })),
      chat_template_(ChatTemplate::from(model.metadata, tokenizer_)),
      context_(std::min(context, read_config(model).context)) {
  if (!chat_template_) return;
  chat_template_->set_time(kFixedTime);
  try {
    chat_template_->render(std::vector<ChatMessage>{{"user", "Hello"}}, true);
  } catch (const Error& error) {
    notice(fmt::format("{}: conversations are used as plain text: {}", model.origin, error.what()));
    chat_template_.reset();
  }
}

Text Corpus::encode_chat(std::span<const ChatMessage> messages) const {
  try {
    return chat_template_->encode(tokenizer_, messages, messages.back().role == "user");
  } catch (const Error&) {
    // Some templates refuse a system message.
    if (messages.size() == 1 || messages.front().role != "system") throw;
    return encode_chat(messages.subspan(1));
  }
}

Corpus::Passage Corpus::encode(std::string_view passage) const {
  if (!passage.starts_with("%%")) return {tokenizer_.encode(passage, Specials::kPlainText), false};
  const std::vector<ChatMessage> messages = turns_of(passage);
  if (chat_template_) return {encode_chat(messages), true};
  std::string plain;
  for (const ChatMessage& message : messages) plain += message.content + "\n\n";
  return {tokenizer_.encode(plain, Specials::kPlainText), false};
}

Text Corpus::standing_alone(Passage passage) const {
  const std::optional<Token> start = tokenizer_.start_token();
  if (start && !passage.is_chat) passage.tokens.insert(passage.tokens.begin(), *start);
  passage.tokens.resize(std::min(std::ssize(passage.tokens), context_));
  return std::move(passage.tokens);
}

void Corpus::cut(std::span<const Token> tokens, std::vector<Text>& texts) const {
  const std::size_t step = std::max<Index>(1, context_ - (tokenizer_.start_token() ? 1 : 0));
  for (std::size_t first = 0; first < tokens.size(); first += step) {
    const auto piece = tokens.subspan(first, std::min(step, tokens.size() - first));
    texts.push_back(standing_alone({{piece.begin(), piece.end()}, false}));
  }
}

std::vector<Text> Corpus::built_in(Index tokens) const {
  // Conversations stand alone. The rest run on, so that texts start on all manner of tokens.
  std::vector<Text> texts;
  Text running;
  const Text gap = tokenizer_.encode("\n\n", Specials::kPlainText);
  for (const std::string_view text : interleaved_passages()) {
    if (token_count(texts) + std::ssize(running) >= tokens) break;
    Passage passage = encode(text);
    if (passage.is_chat) {
      texts.push_back(standing_alone(std::move(passage)));
    } else {
      running.insert(running.end(), passage.tokens.begin(), passage.tokens.end());
      running.insert(running.end(), gap.begin(), gap.end());
    }
  }
  cut(running, texts);
  keep_tokens(texts, tokens);
  return texts;
}

std::vector<Text> Corpus::from_file(const std::filesystem::path& file, Index tokens) const {
  const NamedText text =
      holds_records(file) ? read_evaluation_text(file) : NamedText{file, read_text_file(file)};
  std::vector<Text> texts;
  if (text.conversations.empty() || !chat_template_) {
    // People put conversations in plain files too, already through the template.
    const Text all = tokenizer_.encode(text.contents, Specials::kParse);
    cut(std::span(all).first(std::min(std::ssize(all), tokens)), texts);
    return texts;
  }
  for (std::size_t i = 0; i < text.conversations.size() && tokens > 0; ++i) {
    const Text all = with_context(text.name, [&] { return encode_chat(text.conversations[i]); });
    texts.push_back(standing_alone({all, true}));
    cut(std::span(all).subspan(texts.back().size()), texts);
    tokens -= std::ssize(all);
  }
  return texts;
}

std::vector<Text> Corpus::from_files(std::span<const std::filesystem::path> files,
                                     Index tokens) const {
  std::vector<std::vector<Text>> by_file;
  std::size_t longest = 0;
  for (const std::filesystem::path& file : files) {
    by_file.push_back(from_file(file, tokens));
    if (by_file.back().empty()) fail("{}: has no text to calibrate on", file.string());
    longest = std::max(longest, by_file.back().size());
  }
  std::vector<Text> texts;
  for (std::size_t i = 0; i < longest; ++i) {
    for (std::vector<Text>& file : by_file) {
      if (i < file.size()) texts.push_back(std::move(file[i]));
    }
  }
  keep_tokens(texts, tokens);
  return texts;
}

std::vector<Text> Corpus::seeds() const {
  std::vector<Text> texts;
  for (const std::string_view passage : passages_of(built_in::seeds())) {
    texts.push_back(standing_alone(encode(passage)));
  }
  return texts;
}

std::vector<Text> Corpus::check(Index count, Index length) const {
  std::vector<Text> texts;
  for (const std::string_view passage : passages_of(built_in::check())) {
    if (std::ssize(texts) == count) break;
    Text& text = texts.emplace_back(standing_alone(encode(passage)));
    text.resize(std::min(std::ssize(text), length));
  }
  return texts;
}

}  // namespace bitmill
