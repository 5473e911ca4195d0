#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/numbers.h"

// A template is a program from a stranger. These bound its time, memory and stack.
namespace bitmill::jinja {

inline constexpr std::size_t kLargestSource = 1 << 20;
inline constexpr std::size_t kLargestString = 16 << 20;  // The output is one.
inline constexpr std::size_t kLongestList = 100'000;
inline constexpr int kDeepestNesting = 100;      // Of blocks and brackets, and of lists in lists.
inline constexpr int kDeepestExpression = 400;   // In operators.
inline constexpr int kDeepestEvaluation = 600;   // All of those, through macro calls.
inline constexpr Index kMostSteps = 10'000'000;  // A step is an operation, or its next 32 bytes.
inline constexpr std::size_t kBytesPerStep = 32;

// While one exists, `spend` on its thread counts towards kMostSteps. It is ambient so that values
// can charge for being made and read, which no filter or operator can then forget to do.
class Budget {
 public:
  Budget() { current_ = this; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget() { current_ = nullptr; }

  static void spend(std::size_t steps) {
    if (current_ == nullptr) return;
    current_->spent_ += static_cast<Index>(steps);
    if (current_->spent_ > kMostSteps) fail("over the limit of {} steps", kMostSteps);
  }

 private:
  static inline thread_local Budget* current_ = nullptr;
  Index spent_ = 0;
};

// One level of recursion.
class Descent {
 public:
  Descent(int& depth, int limit) : depth_(depth) {
    if (depth >= limit) fail("nested deeper than the limit of {}", limit);
    ++depth_;
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  int& depth_;
};

inline void check_string_size(std::size_t size) {
  if (size > kLargestString) fail("text longer than the limit of {} bytes", kLargestString);
}

inline void check_list_size(std::size_t size) {
  if (size > kLongestList) fail("a list longer than the limit of {} items", kLongestList);
}

inline void append(std::string& text, std::string_view more) {
  check_string_size(text.size() + more.size());
  Budget::spend(1 + more.size() / kBytesPerStep);
  text += more;
}

}  // namespace bitmill::jinja
