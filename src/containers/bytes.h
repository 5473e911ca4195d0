#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/numbers.h"

namespace bitmill {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class T>
void append_bytes(std::string& target, const T& value) {
  target.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// A clone made without Git LFS holds a few lines of text in place of each large file.
inline void refuse_lfs_pointer(std::string_view contents) {
  if (contents.starts_with("version https://git-lfs")) {
    fail(
        "a Git LFS pointer stands in place of the contents; run `git lfs pull` in that folder, or "
        "give the model's name on the hub");
  }
}

// Reads the fields of an untrusted file in order. Nothing past `limit` or the end can be read, so
// a count is harmless once the bytes that it promises have been taken.
class ByteReader {
 public:
  ByteReader(std::span<const std::byte> bytes, Index limit) : bytes_(bytes), limit_(limit) {}

  Index position() const { return position_; }
  Index left() const { return std::ssize(bytes_) - position_; }

  void expect(Index count, Index item_bytes) const {
    if (count < 0) fail("damaged: a negative length before byte {}", position_);
    if (count > left() / item_bytes) {
      fail("truncated or damaged: the field at byte {} runs past the end of the file", position_);
    }
    if (position_ + count * item_bytes > limit_) {
      fail("the header is larger than the limit of {} bytes", limit_);
    }
  }

  std::span<const std::byte> take(Index count, Index item_bytes = 1) {
    expect(count, item_bytes);
    const auto taken = bytes_.subspan(position_, count * item_bytes);
    position_ += std::ssize(taken);
    return taken;
  }

  template <class T>
  T next() {
    return read_as<T>(take(sizeof(T)).data());
  }

  template <class Length>
  std::string next_text() {
    return std::string(as_text(take(next<Length>())));
  }

 private:
  std::span<const std::byte> bytes_;
  Index limit_;
  Index position_ = 0;
};

}  // namespace bitmill
