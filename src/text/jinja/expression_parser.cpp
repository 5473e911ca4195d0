#include "text/jinja/expression_parser.h"

#include <array>
#include <charconv>

#include "text/jinja/limits.h"

namespace bitmill::jinja {

using Type = Node::Type;

const std::string& ExpressionParser::take() {
  const Lexeme& taken = peek();
  next_ = std::min(next_ + 1, lexemes_.size() - 1);
  line_ = peek().line;
  return taken.text;
}

bool ExpressionParser::sees(Words words, std::size_t ahead) const {
  const Lexeme& next = peek(ahead);
  return (next.type == Lexeme::Type::kName || next.type == Lexeme::Type::kSign) &&
         std::ranges::contains(words, next.text);
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees({word})) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("'{}'", word));
}

Value ExpressionParser::name() {
  if (peek().type != Lexeme::Type::kName) unexpected("a name");
  return take();
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  if (peek().type == Lexeme::Type::kEnd) fail("expected {} before the end", wanted);
  fail("expected {}, not '{:.40}'", wanted, peek().text);
}

// A chain of operators makes a tall tree without any recursion here, but destroying it recurses.
void ExpressionParser::adopt(Node& parent, Node child) {
  if (child.height >= kDeepestExpression)
    fail("an expression deeper than the limit of {}", kDeepestExpression);
  parent.height = std::max(parent.height, child.height + 1);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::tuple_of(Node (ExpressionParser::*item)()) {
  Node first = (this->*item)();
  if (!sees({","})) return first;
  Node tuple = make(Type::kTuple, {}, std::move(first));
  while (accept(",") && !sees({")", "%}", "}}"})) adopt(tuple, (this->*item)());
  return tuple;
}

Node ExpressionParser::expression() {
  const Descent descent(depth_, kDeepestNesting);
  Node node = disjunction();
  while (accept("if")) {
    Node condition = disjunction();
    Node otherwise = accept("else") ? expression() : Node();
    node =
        make(Type::kConditional, {}, std::move(condition), std::move(node), std::move(otherwise));
  }
  return node;
}

Node ExpressionParser::disjunction() {
  Node node = conjunction();
  while (accept("or")) node = make(Type::kOr, {}, std::move(node), conjunction());
  return node;
}

Node ExpressionParser::conjunction() {
  Node node = negation();
  while (accept("and")) node = make(Type::kAnd, {}, std::move(node), negation());
  return node;
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Descent descent(depth_, kDeepestNesting);
  return make(Type::kNot, {}, negation());
}

// `a < b < c` is one node that holds a, then each comparison with its right side.
Node ExpressionParser::comparison() {
  const auto sees_sign = [&] {
    return sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees({"not"}) && sees({"in"}, 1));
  };
  Node first = binary(0);
  if (!sees_sign()) return first;
  Node chain = make(Type::kComparison, {}, std::move(first));
  while (sees_sign()) {
    std::string sign = accept("not") ? "not " : "";
    sign += take();
    adopt(chain, make(Type::kNamed, sign, binary(0)));
  }
  return chain;
}

Node ExpressionParser::binary(std::size_t level) {
  static const std::array<std::vector<std::string_view>, 4> levels = {
      {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
  if (level == levels.size()) return filtered();
  Node node = binary(level + 1);
  while (std::ranges::any_of(levels[level], [&](auto sign) { return sees({sign}); })) {
    Node operation = make(Type::kOperator, take(), std::move(node));
    adopt(operation, binary(level + 1));
    node = std::move(operation);
  }
  return node;
}

Node ExpressionParser::filtered() {
  Node node = signed_term();
  while (sees({"|", "is"})) node = take() == "|" ? filter(std::move(node)) : test(std::move(node));
  return node;
}

Node ExpressionParser::signed_term() {
  if (!sees({"-", "+"})) return postfix();
  const Descent descent(depth_, kDeepestNesting);
  const Value sign = take();
  return make(Type::kOperator, sign, make(Type::kLiteral, 0), signed_term());
}

Node ExpressionParser::filter(Node subject) {
  Node node = make(Type::kFilter, name(), std::move(subject));
  return accept("(") ? with_arguments(std::move(node)) : std::move(node);
}

Node ExpressionParser::test(Node subject) {
  const bool negated = accept("not");
  Node node = make(Type::kTest, name(), std::move(subject));
  const bool starts_argument = peek().type != Lexeme::Type::kSign || sees({"[", "{"});
  if (accept("(")) {
    node = with_arguments(std::move(node));
  } else if (starts_argument && !sees({"else", "or", "and", "if"})) {
    adopt(node, postfix());
  }
  return negated ? make(Type::kNot, {}, std::move(node)) : std::move(node);
}

Node ExpressionParser::with_arguments(Node call) {
  list_until(")", [&] {
    if (!sees({"="}, 1)) return adopt(call, expression());
    const Value key = name();
    take();
    adopt(call, make(Type::kNamed, key, expression()));
  });
  return call;
}

Node ExpressionParser::postfix() {
  Node node = primary();
  while (sees({".", "[", "("})) {
    const std::string& sign = take();
    if (sign == "(") {
      node = with_arguments(make(Type::kCall, {}, std::move(node)));
    } else if (sign == "[") {
      node = subscript(std::move(node));
    } else if (peek().type == Lexeme::Type::kNumber) {
      node = make(Type::kItem, {}, std::move(node), number());
    } else {
      node = make(Type::kAttribute, name(), std::move(node));
    }
  }
  return node;
}

Node ExpressionParser::subscript(Node object) {
  const auto bound = [&] { return sees({":", "]"}) ? Node() : expression(); };
  Node node = make(Type::kItem, {}, std::move(object), sees({":"}) ? Node() : expression());
  if (accept(":")) {
    node.type = Type::kSlice;
    adopt(node, bound());
    adopt(node, accept(":") ? bound() : Node());
  }
  expect("]");
  return node;
}

Node ExpressionParser::number() {
  const std::string& text = take();
  const auto read = [&](auto number) {
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) {
      fail("the number {:.40} is out of range", text);
    }
    return make(Type::kLiteral, number);
  };
  return text.find_first_of(".eE") == std::string::npos ? read(Index{0}) : read(0.0);
}

Node ExpressionParser::primary() {
  if (peek().type == Lexeme::Type::kNumber) return number();
  if (peek().type == Lexeme::Type::kString) {
    std::string text;
    while (peek().type == Lexeme::Type::kString) text += take();
    return make(Type::kLiteral, text);
  }
  if (accept("true") || accept("True")) return make(Type::kLiteral, true);
  if (accept("false") || accept("False")) return make(Type::kLiteral, false);
  if (accept("none") || accept("None")) return make(Type::kLiteral, nullptr);
  if (peek().type == Lexeme::Type::kName) return make(Type::kVariable, take());
  Node node = make(Type::kTuple);
  if (accept("(")) {
    if (!sees({")"})) node = tuple_of(&ExpressionParser::expression);
    expect(")");
  } else if (accept("[")) {
    node.type = Type::kList;
    list_until("]", [&] { adopt(node, expression()); });
  } else if (accept("{")) {
    node.type = Type::kDict;
    list_until("}", [&] {
      adopt(node, expression());
      expect(":");
      adopt(node, expression());
    });
  } else {
    unexpected("an expression");
  }
  return node;
}

}  // namespace bitmill::jinja
