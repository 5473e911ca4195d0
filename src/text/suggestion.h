#pragma once

#include <span>
#include <string>
#include <string_view>

namespace bitmill {

// ", did you mean X?", for the one of `names` that `typed` is a slip for. Empty if it is near none,
// or is one of them in any letter case.
std::string did_you_mean(std::string_view typed, std::span<const std::string> names);

// Fails with such a question if there is one, and with all the names. `kind` is as in "target".
[[noreturn]] void fail_as_unknown(std::string_view kind, std::string_view typed,
                                  std::span<const std::string> names);

}  // namespace bitmill
