#include "text/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/jinja/library.h"
#include "text/jinja/limits.h"
#include "text/unicode.h"

namespace bitmill::jinja {
namespace {

bool is_digit(char32_t code) { return code >= '0' && code <= '9'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> run() && {
    with_line(line_, [&] {
      while (!rest_.empty()) {
        text_until(next_tag());
        if (!rest_.empty()) tag();
      }
    });
    emit(Lexeme::Type::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  void emit(Lexeme::Type type, std::string_view text) {
    lexemes_.push_back({type, std::string(text), line_});
  }

  std::string_view advance(std::size_t size) {
    const std::string_view passed = rest_.substr(0, size);
    rest_.remove_prefix(passed.size());
    line_ += static_cast<int>(std::ranges::count(passed, '\n'));
    if (!passed.empty()) starts_line_ = passed.back() == '\n';
    return passed;
  }

  template <class Predicate>
  std::string_view advance_while(const Predicate& holds) {
    return advance(rest_.size() - trim_start(rest_, holds).size());
  }

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    advance(text.size());
    return true;
  }

  char at(std::size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::size_t next_tag() const {
    std::size_t start = rest_.find('{');
    while (start != kNowhere && at(start + 1) != '{' && at(start + 1) != '%' &&
           at(start + 1) != '#') {
      start = rest_.find('{', start + 1);
    }
    return std::min(start, rest_.size());
  }

  // The text before a tag, less the whitespace that the tag takes.
  void text_until(std::size_t tag) {
    std::string_view text = rest_.substr(0, tag);
    if (at(tag + 2) == '-') {
      text = trim_end(text, is_python_space);
    } else if (tag < rest_.size() && at(tag + 1) != '{' && at(tag + 2) != '+') {
      const auto kept = trim_end(text, [](char32_t c) { return c != '\n' && is_python_space(c); });
      if (kept.empty() ? starts_line_ : kept.back() == '\n') text = kept;
    }
    if (!text.empty()) emit(Lexeme::Type::kText, text);
    advance(tag);
  }

  // Passes the end of a tag, if that is next, and the whitespace that it takes.
  bool close(const std::string& ending) {
    if (skip("-" + ending)) {
      advance_while(is_python_space);
    } else if (skip(ending)) {
      if (ending != "}}") skip("\n");
    } else {
      return ending != "}}" && skip("+" + ending);
    }
    return true;
  }

  void tag() {
    const std::string_view opening = advance(2);
    if (!skip("-")) skip("+");
    if (opening == "{#") {
      const std::size_t end = rest_.find("#}");
      if (end == kNowhere) fail("a comment is not closed");
      advance(end > 0 && (at(end - 1) == '-' || at(end - 1) == '+') ? end - 1 : end);
      close("#}");
      return;
    }
    const std::size_t first = lexemes_.size();
    const std::string ending = opening == "{{" ? "}}" : "%}";
    emit(Lexeme::Type::kSign, opening);
    open_braces_ = 0;
    for (advance_while(is_python_space); open_braces_ > 0 || !close(ending);
         advance_while(is_python_space)) {
      if (rest_.empty()) fail("the '{}' of line {} is not closed", opening, lexemes_[first].line);
      lexeme();
    }
    emit(Lexeme::Type::kSign, ending);
  }

  void lexeme() {
    static constexpr std::array<std::string_view, 6> kPairs = {"==", "!=", "<=", ">=", "//", "**"};
    const Character first = first_character(rest_);
    if (first.code == '"' || first.code == '\'') return string();
    if (is_digit(first.code)) return number();
    if (is_word_character(first.code))
      return emit(Lexeme::Type::kName, advance_while(is_word_character));
    if (std::string_view("+-*/%~<>=!.,:|()[]{}").find(rest_[0]) == kNowhere) {
      fail("unexpected '{}'", rest_.substr(0, first.size));
    }
    if (first.code == '{') ++open_braces_;
    if (first.code == '}') --open_braces_;
    emit(Lexeme::Type::kSign, advance(std::ranges::contains(kPairs, rest_.substr(0, 2)) ? 2 : 1));
  }

  void number() {
    std::string text;
    const auto digits = [&](std::size_t lead) {
      text += advance(lead);
      text += advance_while([](char32_t code) { return is_digit(code) || code == '_'; });
    };
    const bool is_index = lexemes_.back().text == "." &&
                          lexemes_.back().type == Lexeme::Type::kSign;  // As in `rows.0.1`.
    digits(0);
    if (!is_index && at(0) == '.' && is_digit(at(1))) digits(1);
    const std::size_t lead = at(1) == '-' || at(1) == '+' ? 2 : 1;
    if ((at(0) == 'e' || at(0) == 'E') && is_digit(at(lead))) digits(lead);
    std::erase(text, '_');
    emit(Lexeme::Type::kNumber, text);
  }

  void string() {
    const int first_line = line_;
    const std::string_view quote = advance(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.empty()) fail("the string of line {} is not closed", first_line);
      text += skip("\\") ? escaped() : std::string(advance(1));
    }
    emit(Lexeme::Type::kString, text);
  }

  // What follows a backslash, by Python's rules.
  std::string escaped() {
    if (skip("\n")) return "";
    if (const auto i = std::string_view("ntrabfv\\'\"").find(at(0)); i != kNowhere) {
      advance(1);
      return {"\n\t\r\a\b\f\v\\'\""[i]};
    }
    const bool octal = at(0) >= '0' && at(0) <= '7';
    const std::size_t width = octal ? 3 : skip("x") ? 2 : skip("u") ? 4 : skip("U") ? 8 : 0;
    if (width == 0) return "\\";
    const std::string_view digits = rest_.substr(0, width);
    std::uint32_t code = 0;
    const char* end =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr;
    if (advance(end - digits.data()).size() < (octal ? 1 : width) || code > 0x10FFFF)
      fail("a malformed escape");
    return to_utf8(code);
  }

  std::string_view rest_;
  std::vector<Lexeme> lexemes_;
  int line_ = 1;
  int open_braces_ = 0;
  bool starts_line_ = true;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  if (source.size() > kLargestSource) fail("larger than the limit of {} bytes", kLargestSource);
  std::string text = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).run();
}

}  // namespace bitmill::jinja
