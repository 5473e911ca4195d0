#include "pipeline/presets.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "text/suggestion.h"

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

bool is_falcon(const TensorPlace& place) { return place.is_falcon; }
bool in_the_middle(const TensorPlace& place) {
  return !in_first_part<8>(place) && place.layer < 7 * place.layers / 8;
}
bool without_importance(const TensorPlace& place) { return !place.has_importance; }
bool values_are_cheap(const TensorPlace& place) {
  return heads_are_shared(place) || place.experts >= 4;
}

template <bool (*... Tests)(const TensorPlace&)>
bool all_of(const TensorPlace& place) {
  return (Tests(place) && ...);
}
bool not_falcon(const TensorPlace& place) { return !place.is_falcon; }

constexpr std::string_view kQuery = "attn_q";
constexpr std::string_view kKey = "attn_k";
constexpr std::string_view kValue = "attn_v";
constexpr std::string_view kOutput = "attn_output";
constexpr std::string_view kDown = "ffn_down";
constexpr Promotion kSharedValues{kValue, "Q4_K", heads_are_shared};
constexpr Promotion kOutputOfEight{kOutput, "Q5_K", has_eight_experts};
constexpr auto kEarly = in_first_part<8>;

// A preset of two bits a weight or fewer. `raised` is for the tensors that matter most.
Preset coarse(std::string_view name, std::uint32_t file_type, std::string_view base,
              std::string_view raised, std::string_view output) {
  return {name,
          file_type,
          base,
          {{kValue, "Q4_K", values_are_cheap},
           {kValue, raised},
           {kKey, "Q4_K", has_eight_experts},
           kOutputOfEight,
           {kOutput, output},
           {kDown, raised, kEarly}},
          "Q5_K",
          raised};
}

// Any other. Beside eight experts, keys and values are too small to be worth saving on.
Preset usual(std::string_view name, std::uint32_t file_type, std::string_view base,
             std::vector<Promotion> promotions = {}, std::string_view head = "Q6_K",
             std::string_view embedding = {}) {
  promotions.insert(promotions.begin(),
                    {{kValue, "Q8_0", has_eight_experts}, {kKey, "Q8_0", has_eight_experts}});
  return {name, file_type, base, std::move(promotions), head, embedding};
}

}  // namespace

std::span<const Preset> all_presets() {
  static const std::vector<Promotion> iq4{{kValue, "Q5_K", heads_are_shared},
                                          kOutputOfEight,
                                          {kDown, "Q5_K", all_of<kEarly, without_importance>}};
  static const std::vector<Preset> presets{
      usual("Q2_K_S", 21, "Q2_K", {kSharedValues, {kDown, "Q4_K", kEarly}}),
      usual("Q2_K", 10, "Q2_K",
            {kSharedValues,
             {kValue, "Q3_K"},
             kOutputOfEight,
             {kOutput, "Q3_K", not_falcon},
             {kDown, "Q3_K"}}),
      usual("Q3_K_S", 11, "Q3_K", {kOutputOfEight}),
      usual("Q3_K_M", 12, "Q3_K",
            {{kValue, "Q5_K", among_first<2>},
             {kValue, "Q4_K"},
             kOutputOfEight,
             {kOutput, "Q4_K", not_falcon},
             {kDown, "Q5_K", in_first_part<16>},
             {kDown, "Q4_K", not_falcon},
             {kDown, "Q4_K", at_ends_or_third}}),
      usual("Q3_K_L", 13, "Q3_K",
            {{kValue, "Q5_K"},
             {kOutput, "Q4_K", is_falcon},
             {kOutput, "Q3_K", has_eight_experts},
             {kOutput, "Q5_K"},
             {kDown, "Q4_K", is_falcon},
             {kDown, "Q5_K"}}),
      usual("Q4_K_S", 14, "Q4_K",
            {{kValue, "Q5_K", among_first<4>},
             kOutputOfEight,
             {kDown, "Q5_K", all_of<kEarly, not_falcon>}}),
      usual("Q4_K_M", 15, "Q4_K",
            {{kValue, "Q6_K", at_ends_or_third},
             kOutputOfEight,
             {kDown, "Q6_K", in_first_part<16>},
             {kDown, "Q5_K", all_of<is_falcon, at_ends_or_third>},
             {kDown, "Q6_K", at_ends_or_third}}),
      usual("Q5_K_S", 16, "Q5_K"),
      usual("Q5_K_M", 17, "Q5_K",
            {{kValue, "Q6_K", at_ends_or_third}, {kDown, "Q6_K", at_ends_or_third}}),
      usual("Q6_K", 18, "Q6_K"),
      coarse("IQ1_S", 24, "IQ1_S", "Q2_K", "IQ2_XXS"),
      coarse("IQ1_M", 31, "IQ1_M", "Q2_K", "IQ2_XXS"),
      coarse("IQ2_XXS", 19, "IQ2_XXS", "Q2_K", "IQ2_XXS"),
      coarse("IQ2_XS", 20, "IQ2_XS", "Q2_K", "IQ2_XS"),
      coarse("IQ2_S", 28, "IQ2_XS", "IQ3_S", "IQ3_S"),
      coarse("IQ2_M", 29, "IQ2_S", "IQ3_S", "IQ3_S"),
      usual("IQ3_XXS", 23, "IQ3_XXS",
            {{kQuery, "IQ2_S"},
             {kKey, "IQ2_S"},
             kSharedValues,
             {kValue, "IQ3_S", without_importance},
             kOutputOfEight,
             {kOutput, "IQ3_S", not_falcon},
             {kDown, "Q4_K", all_of<kEarly, without_importance>},
             {kDown, "Q3_K", without_importance}},
            "Q5_K", "IQ3_S"),
      usual("IQ3_XS", 22, "IQ3_S",
            {{kQuery, "IQ3_XXS"},
             {kKey, "IQ3_XXS"},
             kSharedValues,
             kOutputOfEight,
             {"ffn_gate", "IQ3_XXS", in_the_middle},
             {"ffn_up", "IQ3_XXS", in_the_middle}}),
      usual("IQ3_S", 26, "IQ3_S", {kSharedValues, kOutputOfEight}),
      usual("IQ3_M", 27, "IQ3_S",
            {{kValue, "Q4_K"},
             kOutputOfEight,
             {kOutput, "Q4_K", not_falcon},
             {kDown, "Q4_K", kEarly},
             {kDown, "Q4_K", all_of<has_eight_experts, at_ends_or_third>}}),
      usual("IQ4_XS", 30, "IQ4_XS", iq4),
      usual("IQ4_NL", 25, "IQ4_NL", iq4),
      usual("Q4_0", 2, "Q4_0", {{kDown, "Q4_1", early_with_importance}}),
      usual("Q4_1", 3, "Q4_1"),
      usual("Q5_0", 8, "Q5_0", {{kDown, "Q5_1", early_with_importance}}),
      usual("Q5_1", 9, "Q5_1"),
      usual("Q8_0", 7, "Q8_0", {}, "Q8_0"),
      usual("Q1_0", 40, "Q1_0"),
      usual("Q2_0", 41, "Q2_0", {}, "Q6_K", "Q4_K"),
      usual("TQ1_0", 36, "TQ1_0", {}, "Q6_K", "Q4_K"),
      usual("TQ2_0", 37, "TQ2_0", {}, "Q6_K", "Q4_K"),
      {"MXFP4_MOE", 38, "Q8_0", {{kExperts, "MXFP4"}}, "Q8_0"},
      usual("MXFP4", 38, "MXFP4"),
      usual("NVFP4", 39, "NVFP4"),
      {"F16", 1, "F16"},
      {"BF16", 32, "BF16"},
      {"F32", 0, "F32"},
  };
  return presets;
}

const Preset& find_preset(std::string_view name, std::vector<std::string> known) {
  std::string wanted(name);
  for (char& letter : wanted)
    letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  for (const Preset& preset : all_presets()) {
    // Q4_K is llama-quantize's short name for Q4_K_M.
    if (preset.name == wanted || (preset.name == wanted + "_M" && preset.base_type == wanted))
      return preset;
  }
  if (known.empty()) {
    for (const Preset& preset : all_presets()) known.emplace_back(preset.name);
  }
  fail_as_unknown("target", name, known);
}

}  // namespace bitmill
