#include "containers/json_file.h"

#include <algorithm>
#include <string>

#include "base/mapped_file.h"
#include "base/output.h"
#include "containers/bytes.h"

namespace bitmill {
namespace {

// The length of the word for a number that is not finite at the start of `text`, or zero.
std::size_t non_finite_length(std::string_view text) {
  for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
    if (text.starts_with(word)) return word.size();
  }
  return 0;
}

// Copying and printing a document recurse, so its depth is checked before it exists.
std::string checked_standard_json(std::string_view text) {
  std::string standard;
  std::size_t copied = 0;
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (letter == '\\') ++i;
    } else if (letter == '[' || letter == '{') {
      if (++depth > kDeepestJson) fail("nested deeper than the limit of {}", kDeepestJson);
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if (letter == 'N' || letter == 'I' || letter == '-') {
      const std::size_t length = non_finite_length(text.substr(i));
      if (length == 0) continue;
      standard.append(text.substr(copied, i - copied)).append("null");
      copied = i + length;
      i = copied - 1;
    }
  }
  standard.append(text.substr(copied));
  return standard;
}

}  // namespace

Json parse_json(std::string_view text) {
  refuse_lfs_pointer(text);
  return with_json_context("not valid JSON",
                           [&] { return Json::parse(checked_standard_json(text)); });
}

Json read_json(const std::filesystem::path& path, std::size_t limit) {
  const MappedFile file(path);
  return with_context(path.string(), [&] {
    if (file.bytes().size() > limit) fail("larger than the limit of {} bytes", limit);
    return parse_json(as_text(file.bytes()));
  });
}

void write_json(const std::filesystem::path& path, const Json& value) {
  write_file(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

}  // namespace bitmill
