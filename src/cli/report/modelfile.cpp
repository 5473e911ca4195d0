#include "cli/report/modelfile.h"

#include "base/error.h"
#include "base/progress.h"
#include "eval/chunks.h"
#include "text/strings.h"

namespace bitmill::cli {
namespace {

// An action of Go's templates that prints the text, and that no text can break out of.
std::string go_literal(std::string_view text) {
  std::string literal = "{{ \"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool is_plain = code >= ' ' && code != 0x7F && letter != '"' && letter != '\\';
    literal += is_plain         ? std::string(1, letter)
               : letter == '\n' ? "\\n"
                                : fmt::format("\\x{:02x}", code);
  }
  return literal + "\" }}";
}

// What the template puts before, between and after the contents of messages with these roles.
std::vector<std::string> joints(const ChatTemplate& chat, const std::vector<std::string>& roles,
                                std::string_view start_text) {
  constexpr std::string_view kMark = "BITMILLCONTENT";
  std::vector<ChatMessage> messages;
  messages.reserve(roles.size());
  for (const std::string& role : roles) messages.push_back({role, std::string(kMark)});
  std::string text = chat.render(messages, true);
  if (text.starts_with(start_text)) text.erase(0, start_text.size());  // Ollama adds that.
  std::vector<std::string> literals;
  for (const std::string_view joint : split_at(text, kMark)) literals.push_back(go_literal(joint));
  if (literals.size() != roles.size() + 1) fail("it does not print each message once");
  return literals;
}

// Ollama's templates are Go's, not Jinja. Plain turns are carried over, and tools are not.
std::string go_template(const ChatTemplate& chat, const Tokenizer& tokenizer) {
  const std::optional<Token> first = tokenizer.start_token();
  const std::string start = first ? tokenizer.piece(*first) : "";
  const auto plain = joints(chat, {"user", "assistant", "user"}, start);
  std::vector<std::string> system;
  try {
    system = joints(chat, {"system", "user"}, start);
  } catch (const Error&) {
    // Some templates refuse a system message. It then opens the user's.
    system = {plain[0], go_literal("\n\n")};
  }
  return R"({{ $last := "" }}{{ range .Messages }}{{ if eq .Role "system" }})" + system[0] +
         R"({{ else if eq .Role "assistant" }})" + plain[1] + R"({{ else if eq $last "" }})" +
         plain[0] + R"({{ else if eq $last "system" }})" + system[1] + "{{ else }}" + plain[2] +
         R"({{ end }}{{ .Content }}{{ $last = .Role }}{{ end }}{{ if ne $last "assistant" }})" +
         plain[3] + "{{ end }}";
}

}  // namespace

std::string ollama_modelfile(const std::filesystem::path& gguf,
                             const std::filesystem::path& place) {
  namespace fs = std::filesystem;
  const std::string from = fs::proximate(fs::absolute(gguf), fs::absolute(place).parent_path());
  if (from.find_first_of("\"\r\n") != std::string::npos) {
    fail("{}: a Modelfile cannot name a file with a quote or a line break in its path",
         place.string());
  }
  std::string text = fmt::format("FROM \"./{}\"\n", from);
  const Checkpoint model = open_checkpoint({gguf});
  try {
    const Tokenizer tokenizer = tokenizer_of(model);
    if (const auto chat = chat_template_of(model, tokenizer))
      text += R"(TEMPLATE """)" + go_template(*chat, tokenizer) + "\"\"\"\n";
  } catch (const Error& error) {
    notice(
        fmt::format("{}: the chat template is left to Ollama: {}", place.string(), error.what()));
  }
  return text;
}

}  // namespace bitmill::cli
