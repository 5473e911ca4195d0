#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/error.h"

namespace bitmill {

// Reports the system call that has just failed.
[[noreturn]] inline void fail_with_errno(const std::filesystem::path& path, std::string_view verb) {
  const int code = errno;
  const std::string message =
      fmt::format("{}: cannot {}: {}", path.string(), verb, std::generic_category().message(code));
  if (code == ENOSPC || code == EDQUOT || code == EFBIG) throw Setback(message);
  throw Error(message);
}

// An open file that closes itself.
class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags)
      : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    if (number_ < 0) fail_with_errno(path, "open");
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int number() const { return number_; }

 private:
  int number_;
};

}  // namespace bitmill
