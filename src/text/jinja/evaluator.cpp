#include <algorithm>
#include <deque>
#include <span>

#include "text/jinja/lexer.h"
#include "text/jinja/library.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"
#include "text/jinja/template.h"

namespace bitmill::jinja {
namespace {

using Type = Node::Type;

// The template, each turn of a loop and each call of a macro have one. A `set` stays inside it.
struct Scope {
  Dict variables;
  std::shared_ptr<Scope> outer;
};
using ScopePointer = std::shared_ptr<Scope>;

ScopePointer inside(const ScopePointer& outer) { return std::make_shared<Scope>(Scope{{}, outer}); }

enum class Flow { kOn, kBreak, kContinue };

Value loop_variable(const List& items, Index i) {
  static const List names = {"index0",   "index",     "first",    "last",    "length",
                             "revindex", "revindex0", "previtem", "nextitem"};
  const Index size = std::ssize(items);
  const List values = {i,
                       i + 1,
                       i == 0,
                       i + 1 == size,
                       size,
                       size - i,
                       size - i - 1,
                       i > 0 ? items[i - 1] : Value(),
                       i + 1 < size ? items[i + 1] : Value()};
  Dict loop;
  for (std::size_t k = 0; k < names.size(); ++k) loop.emplace_back(names[k], values[k]);
  return Value(std::move(loop));
}

class Evaluator {
 public:
  std::string run(const Node& root, Dict variables) {
    variables.emplace_back("range", Value(Function(make_range)));
    variables.emplace_back(
        "dict", Value(Function([](const Arguments& given) { return Value(make_dict(given)); })));
    variables.emplace_back("namespace", Value(Function([this](const Arguments& given) {
                             return Value(&namespaces_.emplace_back(Namespace{make_dict(given)}));
                           })));
    const Budget budget;
    return with_line(line_, [&] {
      return output_of(root, inside(std::make_shared<Scope>(Scope{std::move(variables), nullptr})));
    });
  }

 private:
  std::string output_of(const Node& node, const ScopePointer& scope) {
    std::string out;
    if (execute(node, scope, out) != Flow::kOn) fail("'break' or 'continue' outside a loop");
    return out;
  }

  Flow execute(const Node& node, const ScopePointer& scope, std::string& out) {
    line_ = node.line;
    const Descent descent(depth_, kDeepestEvaluation);
    Budget::spend(1);
    switch (node.type) {
      case Type::kBlock:
        for (const Node& child : node.children) {
          if (const Flow flow = execute(child, scope, out); flow != Flow::kOn) return flow;
        }
        break;
      case Type::kPrint:
        append(out, to_text(evaluate(node[0], scope)));
        break;
      case Type::kIf:
        for (std::size_t i = 0; i < node.children.size(); i += 2) {
          if (evaluate(node[i], scope).truthy()) return execute(node[i + 1], scope, out);
        }
        break;
      case Type::kFor:
        return loop(node, scope, out);
      case Type::kSet:
        bind(node[0], evaluate(node[1], scope), scope);
        break;
      case Type::kMacro:
        define_macro(node, scope);
        break;
      case Type::kBreak:
        return Flow::kBreak;
      case Type::kContinue:
        return Flow::kContinue;
      default:
        fail("'{}' is not supported", node.value.string());
    }
    return Flow::kOn;
  }

  void bind(const Node& target, const Value& value, const ScopePointer& scope) {
    if (target.type == Type::kVariable) return assign(scope->variables, target.value, value);
    if (target.type == Type::kAttribute)
      return assign(evaluate(target[0], scope).space().entries, target.value, value);
    if (target.type != Type::kTuple) fail("only a name or a namespace's attribute can be set");
    const List items = iterate(value);
    if (items.size() != target.children.size())
      fail("{} values for {} names", items.size(), target.children.size());
    for (std::size_t i = 0; i < items.size(); ++i) bind(target[i], items[i], scope);
  }

  Flow loop(const Node& node, const ScopePointer& scope, std::string& out) {
    static const Value loop_name = "loop";
    const auto scope_for = [&](const Value& item) {
      ScopePointer inner = inside(scope);
      bind(node[0], item, inner);
      return inner;
    };
    List items = iterate(evaluate(node[1], scope));
    std::erase_if(items,
                  [&](const Value& item) { return !evaluate(node[2], scope_for(item)).truthy(); });
    if (items.empty()) return execute(node[4], inside(scope), out);
    for (Index i = 0; i < std::ssize(items); ++i) {
      const ScopePointer inner = scope_for(items[i]);
      assign(inner->variables, loop_name, loop_variable(items, i));
      if (execute(node[3], inner, out) == Flow::kBreak) break;
    }
    return Flow::kOn;
  }

  void define_macro(const Node& node, const ScopePointer& scope) {
    // Weak, because the scope holds the macro.
    const auto call = [this, &node, home = std::weak_ptr(scope)](const Arguments& arguments) {
      const std::string& name = node.value.string();
      if (home.expired()) fail("macro '{:.80}' has outlived its scope", name);
      const ScopePointer inner = inside(home.lock());
      std::size_t used = 0;
      for (std::size_t i = 0; i + 1 < node.children.size(); ++i) {
        const Node& parameter = node[i];
        const Value* given = i < arguments.positional.size()
                                 ? &arguments.positional[i]
                                 : find(arguments.named, parameter.value);
        if (given != nullptr) ++used;
        assign(inner->variables, parameter.value,
               given != nullptr ? *given : evaluate(parameter[0], inner));
      }
      if (used < arguments.positional.size() + arguments.named.size()) {
        fail("macro '{:.80}' got an argument that it does not take", name);
      }
      return Value(output_of(node.children.back(), inner));
    };
    assign(scope->variables, node.value, Value(Function(call)));
  }

  Value evaluate(const Node& node, const ScopePointer& scope) {
    Budget::spend(1);
    if (node.type == Type::kLiteral) return node.value;
    line_ = node.line;
    const Descent descent(depth_, kDeepestEvaluation);
    switch (node.type) {
      case Type::kVariable:
        return look_up(node.value, *scope);
      case Type::kNot:
        return !evaluate(node[0], scope).truthy();
      case Type::kAnd:
      case Type::kOr: {
        Value left = evaluate(node[0], scope);
        return left.truthy() == (node.type == Type::kOr) ? left : evaluate(node[1], scope);
      }
      case Type::kConditional:
        return evaluate(node[evaluate(node[0], scope).truthy() ? 1 : 2], scope);
      case Type::kComparison:
        return compare(node, scope);
      case Type::kCapture:
        return output_of(node[0], inside(scope));
      case Type::kCall:
        return call(node, scope);
      default:
        return combine(node, operands(node, 0, scope));
    }
  }

  static Value look_up(const Value& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer.get()) {
      if (const Value* value = find(scope->variables, name)) return *value;
    }
    return Value::missing(name);
  }

  // The children from `first` on, from left to right.
  Arguments operands(const Node& node, std::size_t first, const ScopePointer& scope) {
    Arguments arguments;
    for (const Node& child : std::span(node.children).subspan(first)) {
      if (child.type == Type::kNamed) {
        arguments.named.emplace_back(child.value, evaluate(child[0], scope));
      } else {
        arguments.positional.push_back(evaluate(child, scope));
      }
    }
    line_ = node.line;
    return arguments;
  }

  // The expressions that need the values of all their children, and nothing else.
  static Value combine(const Node& node, Arguments arguments) {
    List& values = arguments.positional;
    switch (node.type) {
      case Type::kList:
      case Type::kTuple:
        return Value(std::move(values), node.type == Type::kTuple);
      case Type::kDict: {
        Dict entries;
        for (std::size_t i = 0; i < values.size(); i += 2)
          assign(entries, values[i], values[i + 1]);
        return Value(std::move(entries));
      }
      case Type::kItem:
        return item_of(values[0], values[1]);
      case Type::kAttribute:
        return item_of(values[0], node.value);
      case Type::kSlice:
        return slice_of(values[0], values[1], values[2], values[3]);
      case Type::kOperator:
        return apply_operator(node.value.string(), values[0], values[1]);
      default: {
        const Value subject = values[0];
        values.erase(values.begin());
        if (node.type == Type::kTest) return apply_test(node.value.string(), subject, arguments);
        return apply_filter(node.value.string(), subject, arguments);
      }
    }
  }

  bool compare(const Node& node, const ScopePointer& scope) {
    Value left = evaluate(node[0], scope);
    for (const Node& link : std::span(node.children).subspan(1)) {
      Value right = evaluate(link[0], scope);
      if (!apply_operator(link.value.string(), left, right).truthy()) return false;
      left = std::move(right);
    }
    return true;
  }

  Value call(const Node& node, const ScopePointer& scope) {
    const Node& callee = node[0];
    const bool is_method = callee.type == Type::kAttribute;
    Value target = evaluate(is_method ? callee[0] : callee, scope);
    const Arguments arguments = operands(node, 1, scope);
    if (is_method) {
      const std::string& name = callee.value.string();
      if (auto result = call_method(name, target, arguments)) return std::move(*result);
      target = item_of(target, callee.value);
      if (!target.defined()) fail("the method '{:.80}' is not supported on this value", name);
    }
    return target.function()(arguments);
  }

  std::deque<Namespace> namespaces_;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

std::string render(const Node& root, Dict variables) {
  return Evaluator().run(root, std::move(variables));
}

}  // namespace bitmill::jinja
