#include "base/buffer.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <new>

namespace bitmill {
namespace {

constexpr Index kAlignment = 64;
constexpr Index kHugePage = Index{2} << 20;
#ifdef __SANITIZE_ADDRESS__
constexpr Index kSmallestMapping = INT64_MAX;  // The sanitizer guards only the heap.
#else
constexpr Index kSmallestMapping = kHugePage;
#endif

class HostMemory final : public Allocator {
 public:
  std::byte* allocate(Index bytes) override;
  void release(std::byte* data, Index bytes) noexcept override;
};

std::byte* HostMemory::allocate(Index bytes) {
  if (bytes < kSmallestMapping) {
    // Aligned by hand. glibc's aligned allocation asks for more than it later frees, so it cannot
    // use those holes again, and the heap would grow with every layer.
    auto* start = static_cast<std::byte*>(::operator new(bytes + kAlignment));
    const Index lead = kAlignment - reinterpret_cast<Index>(start) % kAlignment;
    start[lead - 1] = static_cast<std::byte>(lead);
    ASAN_POISON_MEMORY_REGION(start + lead + bytes, kAlignment - lead);
    return static_cast<std::byte*>(std::memset(start + lead, 0, bytes));
  }
  // A huge page needs an aligned address, so ask for one page more and trim both ends.
  const Index length = round_up(bytes, kHugePage);
  void* mapping =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  const auto address = reinterpret_cast<Index>(mapping);
  const Index lead = round_up(address, kHugePage) - address;
  std::byte* data = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(data + length, kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return data;
}

void HostMemory::release(std::byte* data, Index bytes) noexcept {
  if (bytes < kSmallestMapping) {
    ::operator delete(data - std::to_integer<Index>(data[-1]));
  } else {
    munmap(data, round_up(bytes, kHugePage));
  }
}

}  // namespace

Allocator& host_memory() {
  // Never destroyed: static and thread-local buffers are released through it at exit.
  static auto* const memory = new HostMemory;
  return *memory;
}

}  // namespace bitmill
