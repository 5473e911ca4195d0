#include "model/hf_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/model_keys.h"

namespace bitmill {

const Json& setting(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return key.empty() || found == object.end() ? absent : *found;
}

double number(const Json& object, std::string_view key, std::optional<double> otherwise) {
  const Json& value = setting(object, key);
  if (value.is_null() && otherwise) return *otherwise;
  if (value.is_null()) fail("{} is missing", key);
  if (!value.is_number() || value < 0 || value > std::numeric_limits<float>::max()) {
    fail("{} cannot be {:.100}", key, value.dump());
  }
  return value.get<double>();
}

Index count(const Json& object, std::string_view key, std::optional<double> otherwise) {
  const double value = number(object, key, otherwise);
  if (value != std::floor(value) || value > kLongestContext) fail("{} cannot be {}", key, value);
  return static_cast<Index>(value);
}

Index count_or(const Json& object, std::string_view key, Index otherwise) {
  return count(object, key, static_cast<double>(otherwise));
}

void check_fixed(const Json& object, std::string_view fixed_text) {
  const Json fixed = Json::parse(fixed_text);
  for (const auto& [key, allowed] : fixed.items()) {
    const Json& value = setting(object, key);
    if (!value.is_null() && std::find(allowed.begin(), allowed.end(), value) == allowed.end()) {
      fail("{} = {:.100} is not supported", key, value.dump());
    }
  }
}

void require(const Json& object, std::string_view key, const Json& assumed) {
  const Json& value = setting(object, key);
  if (value.is_null() || value == assumed) return;
  fail("{} = {:.100} is not supported: GGUF cannot say it, and llama.cpp would assume {:.100}", key,
       value.dump(), assumed.dump());
}

std::vector<bool> layers_of_type(const Json& object, std::string_view type, Index period,
                                 Index layers) {
  const Json& types = setting(object, "layer_types");
  if (types.is_null()) return all_but_every(period, layers);
  if (!types.is_array() || std::ssize(types) != layers)
    fail("layer_types must list {} layers", layers);
  std::vector<bool> marks;
  for (const Json& each : types) {
    if (each != type && each != "full_attention")
      fail("the layer type {:.100} is not supported", each.dump());
    marks.push_back(each == type);
  }
  return marks;
}

Json layer_types(const ModelConfig& config) {
  Json types = Json::array();
  for (Index i = 0; i < config.layers; ++i) {
    const LayerConfig layer = config.layer(i);
    const char* attention = layer.window > 0 ? "sliding_attention" : "full_attention";
    types.push_back(layer.is_recurrent ? "linear_attention" : attention);
  }
  return types;
}

double tidy(double value) { return std::stod(fmt::format("{}", static_cast<float>(value))); }

}  // namespace bitmill
