#pragma once

#include <vector>

#include "text/jinja/value.h"

namespace bitmill::jinja {

// An expression or a statement. The comments give the children; a part that was left out is an
// undefined kLiteral.
struct Node {
  enum class Type {
    kLiteral,      // `value`
    kVariable,     // named by `value`
    kList,         // items
    kTuple,        // items
    kDict,         // key, value, key, value...
    kItem,         // object, key
    kAttribute,    // object; named by `value`
    kSlice,        // object, start, stop, step
    kCall,         // function, arguments...
    kFilter,       // subject, arguments...; named by `value`
    kTest,         // subject, arguments...; named by `value`
    kNamed,        // argument; named by `value`
    kNot,          // operand
    kAnd,          // left, right
    kOr,           // left, right
    kOperator,     // left, right; named by `value`
    kComparison,   // first operand, a kNamed by its sign for each further one...
    kConditional,  // condition, then, otherwise
    kCapture,      // statement, whose output is the value

    kBlock,  // statements
    kPrint,  // expression
    kIf,     // condition, block, condition, block...
    kFor,    // target, items, condition, body, block if there are none
    kSet,    // target, expression
    kMacro,  // a kNamed with the default of each parameter..., body; named by `value`
    kBreak,
    kContinue,
    kUnsupported,  // named by `value`
  };

  Type type = Type::kLiteral;
  int line = 0;
  int height = 0;
  Value value;
  std::vector<Node> children;

  const Node& operator[](std::size_t i) const { return children[i]; }
};

}  // namespace bitmill::jinja
