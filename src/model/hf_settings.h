#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "containers/json_file.h"
#include "model/config.h"

// The values in a config.json. Reading belongs inside with_json_context.
namespace bitmill {

// Null if the setting is absent.
const Json& setting(const Json& object, std::string_view key);

// None of these can be negative.
double number(const Json& object, std::string_view key, std::optional<double> otherwise = {});
Index count(const Json& object, std::string_view key, std::optional<double> otherwise = {});
Index count_or(const Json& object, std::string_view key, Index otherwise);

// `fixed_text` is JSON: settings, each with the only values that it may have if it is present.
void check_fixed(const Json& object, std::string_view fixed_text);
// The same for one setting that GGUF has no key for, and the value that llama.cpp assumes.
void require(const Json& object, std::string_view key, const Json& assumed);

// Marks the layers that `layer_types` gives this type; without it, all but every `period`th.
std::vector<bool> layers_of_type(const Json& object, std::string_view type, Index period,
                                 Index layers);
Json layer_types(const ModelConfig& config);

// The shortest decimal that gives this float back: 1e-05, and not 9.999999747378752e-06.
double tidy(double value);

}  // namespace bitmill
