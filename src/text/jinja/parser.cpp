#include "text/jinja/expression_parser.h"
#include "text/jinja/limits.h"
#include "text/jinja/template.h"

namespace bitmill::jinja {
namespace {

using Type = Node::Type;

// The grammar of statements. Each method starts after its keyword and stops before the last `%}`.
class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Stops at one of the `endings`, inside its tag; without any, at the end of the source.
  Node block(Words endings) {
    const Descent descent(depth_, kDeepestNesting);
    Node node = make(Type::kBlock);
    while (peek().type != Lexeme::Type::kEnd) {
      if (peek().type == Lexeme::Type::kText) {
        adopt(node, make(Type::kPrint, {}, make(Type::kLiteral, take())));
      } else if (accept("{{")) {
        adopt(node, make(Type::kPrint, {}, tuple_of(&Parser::expression)));
        expect("}}");
      } else {
        expect("{%");
        if (sees(endings)) return node;
        adopt(node, statement());
        expect("%}");
      }
    }
    if (endings.size() > 0) unexpected(fmt::format("'{}'", *std::rbegin(endings)));
    return node;
  }

 private:
  Node body(Words endings) {
    expect("%}");
    return block(endings);
  }

  Node body_through(std::string_view ending) {
    Node node = body({ending});
    take();
    return node;
  }

  Node statement() {
    if (accept("if")) return if_statement();
    if (accept("for")) return for_statement();
    if (accept("set")) return set_statement();
    if (accept("macro")) return macro_statement();
    if (accept("break")) return make(Type::kBreak);
    if (accept("continue")) return make(Type::kContinue);
    if (accept("filter")) return make(Type::kPrint, {}, captured(true, "endfilter"));
    // It marks the assistant's words for training, and changes no text.
    if (accept("generation")) return body_through("endgeneration");
    if (sees({"include", "import", "from", "extends", "call", "with", "block"}))
      return unsupported();
    unexpected("a statement");
  }

  Node if_statement() {
    Node node = make(Type::kIf);
    do {
      adopt(node, tuple_of(&Parser::expression));
      adopt(node, body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (take() == "else") {
      adopt(node, make(Type::kLiteral, true));
      adopt(node, body_through("endif"));
    }
    return node;
  }

  Node for_statement() {
    Node node = make(Type::kFor);
    adopt(node, tuple_of(&Parser::postfix));
    expect("in");
    adopt(node, tuple_of(&Parser::disjunction));
    adopt(node, accept("if") ? expression() : make(Type::kLiteral, true));
    adopt(node, body({"else", "endfor"}));
    adopt(node, take() == "else" ? body_through("endfor") : make(Type::kBlock));
    return node;
  }

  Node set_statement() {
    Node node = make(Type::kSet);
    adopt(node, tuple_of(&Parser::postfix));
    adopt(node, accept("=") ? tuple_of(&Parser::expression) : captured(accept("|"), "endset"));
    return node;
  }

  // The output of the body, through the filters that are written before it.
  Node captured(bool has_filters, std::string_view ending) {
    Node node = make(Type::kCapture);
    for (bool more = has_filters; more; more = accept("|")) node = filter(std::move(node));
    Node inner = body_through(ending);
    Node* capture = &node;
    for (; capture->type != Type::kCapture; capture = capture->children.data()) {
      capture->height += inner.height + 1;
    }
    adopt(*capture, std::move(inner));
    return node;
  }

  Node macro_statement() {
    Node node = make(Type::kMacro, name());
    expect("(");
    list_until(")", [&] {
      const Value parameter = name();
      adopt(node, make(Type::kNamed, parameter, accept("=") ? expression() : Node()));
    });
    adopt(node, body_through("endmacro"));
    return node;
  }

  // Passed over here, so that it fails only a conversation that reaches it.
  Node unsupported() {
    const bool has_body = sees({"call", "with", "block"});
    Node node = make(Type::kUnsupported, take());
    while (!sees({"%}"}) && peek().type != Lexeme::Type::kEnd) take();
    if (has_body) body_through("end" + node.value.string());
    return node;
  }
};

}  // namespace

Node parse(std::string_view source) {
  Parser parser(source);
  return with_line(parser.line(), [&] { return parser.block({}); });
}

}  // namespace bitmill::jinja
