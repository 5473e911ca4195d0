#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace bitmill::jinja {

// A place in the lexemes, and the grammar of expressions from there, with Jinja's precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view source) : lexemes_(lex(source)) {}

  // Of the lexeme that is next.
  const int& line() const { return line_; }

  Node expression();
  // Stops at an `if`, which in a `for` is the loop's.
  Node disjunction();
  // A name, a literal or brackets, with any subscripts and calls after it.
  Node postfix();

 protected:
  using Words = std::initializer_list<std::string_view>;

  const Lexeme& peek(std::size_t ahead = 0) const {
    return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
  }
  const std::string& take();
  // For names and signs.
  bool sees(Words words, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  Value name();
  [[noreturn]] void unexpected(std::string_view wanted) const;

  static void adopt(Node& parent, Node child);
  template <class... Children>
  Node make(Node::Type type, Value value = {}, Children... children) const {
    Node node{
        type, lexemes_[next_ - std::min<std::size_t>(next_, 1)].line, 0, std::move(value), {}};
    (adopt(node, std::move(children)), ...);
    return node;
  }

  // Items with commas between them, through the closing bracket.
  template <class Item>
  void list_until(std::string_view closing, const Item& item) {
    while (!accept(closing)) {
      item();
      if (!accept(",")) return expect(closing);
    }
  }
  // One of what `item` parses, or several with commas as a tuple.
  Node tuple_of(Node (ExpressionParser::*item)());
  // `name(arguments)`, applied to `subject`.
  Node filter(Node subject);

  int depth_ = 0;

 private:
  Node conjunction();
  Node negation();
  Node comparison();
  Node binary(std::size_t level);
  Node signed_term();
  Node filtered();
  Node test(Node subject);
  Node primary();
  Node number();
  Node subscript(Node object);
  Node with_arguments(Node call);

  std::vector<Lexeme> lexemes_;
  std::size_t next_ = 0;
  int line_ = 1;
};

}  // namespace bitmill::jinja
