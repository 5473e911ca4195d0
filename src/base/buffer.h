#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

#include "base/numbers.h"

namespace bitmill {

// Zeroed memory, aligned for any vector. Large pieces come straight from the system, on huge pages
// where it has them: they cost nothing until touched, and are returned at once when freed.
class Memory {
 public:
  Memory() = default;
  explicit Memory(Index bytes);

  std::byte* data() const { return data_.get(); }

 private:
  struct Release {
    Index bytes;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Release> data_;
};

template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Buffer() = default;
  explicit Buffer(Index size) : memory_(size * static_cast<Index>(sizeof(T))), size_(size) {}

  T* data() { return reinterpret_cast<T*>(memory_.data()); }
  const T* data() const { return reinterpret_cast<const T*>(memory_.data()); }
  Index size() const { return size_; }
  T& operator[](Index i) { return data()[i]; }
  const T& operator[](Index i) const { return data()[i]; }

  // For scratch space: makes room for `size` values, without keeping the present ones.
  T* at_least(Index size) {
    if (size > size_) *this = Buffer(size);
    return data();
  }

 private:
  Memory memory_;
  Index size_ = 0;
};

}  // namespace bitmill
