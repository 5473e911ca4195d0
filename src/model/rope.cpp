#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace bitmill {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double plain_frequency(double base, Index pair, Index head_size) {
  return std::pow(base, -2.0 * static_cast<double>(pair) / static_cast<double>(head_size));
}

// How far YaRN moves a pair from its own frequency to the scaled one: not at all if it turns 32
// times within the original context, and fully if it turns less than once.
double yarn_ramp(const Rope& rope, Index pair, Index head_size) {
  const auto size = static_cast<double>(head_size);
  const auto pair_that_turns = [&](double times) {
    return size * std::log(static_cast<double>(rope.original_context) / (times * kTurn)) /
           (2 * std::log(rope.base));
  };
  const double low = std::max(std::floor(pair_that_turns(32)), 0.0);
  const double high = std::min(std::ceil(pair_that_turns(1)), size - 1);
  return std::clamp((static_cast<double>(pair) - low) / std::max(high - low, 0.001), 0.0, 1.0);
}

}  // namespace

Rope Rope::from_keys(const Architecture& architecture, const Metadata& metadata, Index context) {
  // To llama.cpp, zero means that the key is not set.
  const auto positive = [&](std::string_view ending, double otherwise) {
    const double value = metadata.real(architecture.key(ending)).value_or(0);
    if (!std::isfinite(value) || value < 0) fail("{} is {}", architecture.key(ending), value);
    return value == 0 ? otherwise : value;
  };
  Rope rope;
  rope.base = positive("rope.freq_base", rope.base);
  rope.local_base = positive("rope.freq_base_swa", rope.local_base);
  if (const double base = std::min(rope.base, rope.local_base); base <= 1) {
    fail("the RoPE base is {}, and must be above 1", base);
  }
  rope.original_context =
      metadata.integer(architecture.key("rope.scaling.original_context_length")).value_or(0);
  if (rope.original_context <= 0) rope.original_context = context;
  rope.attention_factor = positive("rope.scaling.attn_factor", 1);
  const std::string type = metadata.text(architecture.key("rope.scaling.type")).value_or("linear");
  if (type == "none") return rope;
  if (type != "linear" && type != "yarn") fail("the RoPE scaling \"{}\" is not supported", type);
  rope.factor = positive("rope.scaling.factor", positive("rope.scale_linear", 1));
  if (rope.factor == 1) return rope;
  rope.scaling = type == "yarn" ? Scaling::kYarn : Scaling::kLinear;
  return rope;
}

void Rope::to_keys(const Architecture& architecture, Metadata& metadata) const {
  metadata.set(architecture.key("rope.freq_base"), static_cast<float>(base));
  if (architecture.has_local_rope) {
    metadata.set(architecture.key("rope.freq_base_swa"), static_cast<float>(local_base));
  }
  if (scaling != Scaling::kNone) {
    metadata.set(architecture.key("rope.scaling.type"),
                 std::string(scaling == Scaling::kYarn ? "yarn" : "linear"));
    metadata.set(architecture.key("rope.scaling.factor"), static_cast<float>(factor));
  }
  if (original_context > 0) {
    metadata.set(architecture.key("rope.scaling.original_context_length"),
                 static_cast<std::uint32_t>(original_context));
  }
  if (static_cast<float>(attention_factor) != 1) {
    metadata.set(architecture.key("rope.scaling.attn_factor"),
                 static_cast<float>(attention_factor));
  }
}

double Rope::magnitude() const {
  return attention_factor * (scaling == Scaling::kYarn ? 1 + 0.1 * std::log(factor) : 1);
}

std::vector<float> Rope::frequencies(Index rotated_size, std::span<const float> divisors) const {
  // Slower pairs never turn, and their sines would make subnormals, which are slow.
  constexpr double kSlowest = 1e-20;
  std::vector<float> all(rotated_size / 2);
  for (Index pair = 0; pair < std::ssize(all); ++pair) {
    const double divisor = divisors.empty() ? 1 : divisors[pair];
    const double own = plain_frequency(base, pair, rotated_size) / divisor;
    const double ramp = scaling == Scaling::kYarn ? yarn_ramp(*this, pair, rotated_size) : 1;
    all[pair] = own < kSlowest ? 0 : static_cast<float>(std::lerp(own, own / factor, ramp));
    if (!std::isfinite(all[pair]) || divisor <= 0) fail("RoPE frequency {} is {}", pair, all[pair]);
  }
  return all;
}

std::vector<float> Llama3Scaling::divisors(double base, Index head_size) const {
  std::vector<float> all(head_size / 2);
  for (Index pair = 0; pair < std::ssize(all); ++pair) {
    const double turns =
        static_cast<double>(original_context) * plain_frequency(base, pair, head_size) / kTurn;
    const double kept = std::clamp(
        (turns - low_frequency_factor) / (high_frequency_factor - low_frequency_factor), 0.0, 1.0);
    all[pair] = static_cast<float>(1 / std::lerp(1 / factor, 1.0, kept));
  }
  return all;
}

}  // namespace bitmill
