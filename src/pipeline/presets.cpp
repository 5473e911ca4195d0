#include "pipeline/presets.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"

namespace bitmill {
namespace {

template <Index Count>
bool among_first(const TensorPlace& place) {
  return place.layer < Count;
}

template <Index Parts>
bool in_first_part(const TensorPlace& place) {
  return place.layer < place.layers / Parts;
}

// Both ends of the model, and every third layer between.
bool at_ends_or_third(const TensorPlace& place) {
  return in_first_part<8>(place) || place.layer >= 7 * place.layers / 8 ||
         (place.layer - place.layers / 8) % 3 == 2;
}

bool heads_are_shared(const TensorPlace& place) { return place.heads_per_kv_head >= 4; }
bool has_eight_experts(const TensorPlace& place) { return place.experts == 8; }
bool early_with_importance(const TensorPlace& place) {
  return place.has_importance && in_first_part<8>(place);
}

constexpr std::string_view kValue = "attn_v";
constexpr std::string_view kOutput = "attn_output";
constexpr std::string_view kDown = "ffn_down";
constexpr Promotion kOutputOfEightExperts{kOutput, "Q5_K", has_eight_experts};

}  // namespace

std::span<const Preset> all_presets() {
  static const std::vector<Preset> presets{
      {"Q2_K_S",
       21,
       "Q2_K",
       {{kValue, "Q4_K", heads_are_shared}, {kDown, "Q4_K", in_first_part<8>}}},
      {"Q2_K",
       10,
       "Q2_K",
       {{kValue, "Q4_K", heads_are_shared},
        {kValue, "Q3_K"},
        kOutputOfEightExperts,
        {kOutput, "Q3_K"},
        {kDown, "Q3_K"}}},
      {"Q3_K_S", 11, "Q3_K", {kOutputOfEightExperts}},
      {"Q3_K_M",
       12,
       "Q3_K",
       {{kValue, "Q5_K", among_first<2>},
        {kValue, "Q4_K"},
        kOutputOfEightExperts,
        {kOutput, "Q4_K"},
        {kDown, "Q5_K", in_first_part<16>},
        {kDown, "Q4_K"}}},
      {"Q3_K_L",
       13,
       "Q3_K",
       {{kValue, "Q5_K"},
        {kOutput, "Q3_K", has_eight_experts},
        {kOutput, "Q5_K"},
        {kDown, "Q5_K"}}},
      {"Q4_K_S",
       14,
       "Q4_K",
       {{kValue, "Q5_K", among_first<4>},
        kOutputOfEightExperts,
        {kDown, "Q5_K", in_first_part<8>}}},
      {"Q4_K_M",
       15,
       "Q4_K",
       {{kValue, "Q6_K", at_ends_or_third},
        kOutputOfEightExperts,
        {kDown, "Q6_K", at_ends_or_third}}},
      {"Q5_K_S", 16, "Q5_K"},
      {"Q5_K_M",
       17,
       "Q5_K",
       {{kValue, "Q6_K", at_ends_or_third}, {kDown, "Q6_K", at_ends_or_third}}},
      {"Q6_K", 18, "Q6_K"},
      {"Q4_0", 2, "Q4_0", {{kDown, "Q4_1", early_with_importance}}},
      {"Q4_1", 3, "Q4_1"},
      {"Q5_0", 8, "Q5_0", {{kDown, "Q5_1", early_with_importance}}},
      {"Q5_1", 9, "Q5_1"},
      {"Q8_0", 7, "Q8_0"},
      {"F16", 1, "F16"},
      {"BF16", 32, "BF16"},
      {"F32", 0, "F32"},
  };
  return presets;
}

const Preset& find_preset(std::string_view name) {
  std::string wanted(name);
  for (char& letter : wanted)
    letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  std::vector<std::string_view> names;
  for (const Preset& preset : all_presets()) {
    // Q4_K is llama-quantize's short name for Q4_K_M.
    if (preset.name == wanted || (preset.name == wanted + "_M" && preset.base_type == wanted))
      return preset;
    names.push_back(preset.name);
  }
  fail("unknown target '{}'; the targets are {}", name, fmt::join(names, ", "));
}

}  // namespace bitmill
