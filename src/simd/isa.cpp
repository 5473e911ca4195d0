#include "simd/isa.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include <array>
#include <atomic>
#include <cstdlib>
#include <string>

#include "base/error.h"

namespace bitmill {
namespace {

Isa initial_isa() {
  const std::vector<Isa> supported = supported_isas();
  const char* wanted = std::getenv("BITMILL_ISA");
  if (wanted == nullptr || *wanted == '\0') return supported.back();
  std::string names;
  for (const Isa isa : supported) {
    if (isa_name(isa) == wanted) return isa;
    names.append(" ").append(isa_name(isa));
  }
  fail("BITMILL_ISA is '{}', but this processor runs only:{}", wanted, names);
}

std::atomic<Isa>& current() {
  static std::atomic<Isa> isa = initial_isa();
  return isa;
}

}  // namespace

std::string_view isa_name(Isa isa) {
  constexpr std::array<std::string_view, 4> kNames{"scalar", "avx2", "avx512", "neon"};
  return kNames[static_cast<int>(isa)];
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::kScalar};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) isas.push_back(Isa::kAvx2);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni") &&
      __builtin_cpu_supports("avx512bf16")) {
    isas.push_back(Isa::kAvx512);
  }
#elif defined(__aarch64__) && defined(__linux__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) isas.push_back(Isa::kNeon);
#elif defined(__aarch64__) && defined(__APPLE__)
  isas.push_back(Isa::kNeon);
#endif
  return isas;
}

Isa active_isa() { return current(); }

void set_isa(Isa isa) { current() = isa; }

}  // namespace bitmill
