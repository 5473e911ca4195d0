#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace bitmill::cli {

// The items of "a,b, c". An empty one is an Error: it is most often a script's unset variable.
inline std::vector<std::string> split_list(const std::string& list) {
  std::vector<std::string> items;
  for (std::size_t start = 0, end = 0; end < list.size() || items.empty(); start = end + 1) {
    end = std::min(list.find(',', start), list.size());
    start = list.find_first_not_of(' ', start);
    if (start >= end) fail("'{}' has an empty item", list);
    items.push_back(list.substr(start, end - start));
  }
  return items;
}

}  // namespace bitmill::cli
