#include "pipeline/recipe.h"

#include <algorithm>

#include "base/mapped_file.h"
#include "base/output.h"
#include "containers/json_file.h"
#include "containers/paths.h"
#include "model/export.h"
#include "model/transforms.h"
#include "text/text_file.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;

// Layer by layer, which is how people would edit it.
std::string to_text(const Recipe& recipe) {
  std::vector<std::pair<std::string, const Format*>> types(recipe.types.begin(),
                                                           recipe.types.end());
  std::ranges::stable_sort(types, {}, [](const auto& entry) { return role_of(entry.first).layer; });
  nlohmann::ordered_json document{{"version", kVersion},
                                  {"target", recipe.preset->name},
                                  {"padding", recipe.reshaping.pads},
                                  {"stream_rotation", recipe.reshaping.rotates_stream}};
  for (const auto& [name, format] : types) document["tensors"][name] = format->name;
  return document.dump(2) + "\n";
}

bool holds(const fs::path& path, std::string_view text) {
  return fs::is_regular_file(path) &&
         std::ranges::equal(MappedFile(path).bytes(), std::as_bytes(std::span(text)));
}

}  // namespace

Checkpoint Reshaping::of(Checkpoint model) const {
  if (pads && can_pad(model)) model = padded(std::move(model));
  if (!rotates_stream) return model;
  if (!can_rotate_stream(model)) fail("{}: its stream cannot be rotated", model.origin);
  return with_rotated_stream(std::move(model));
}

Recipe read_recipe(const fs::path& path) {
  const std::string text = read_text_file(path);
  return with_json_context(path.string(), [&] {
    const Json document = parse_json(text);
    if (!document.is_object() || !document.contains("version")) {
      fail("not a recipe: it has no \"version\"");
    }
    if (document["version"] != kVersion) {
      fail("the recipe's version is {:.20}, and only {} is known", document["version"].dump(),
           kVersion);
    }
    Recipe recipe{&find_preset(document.at("target").get<std::string>()),
                  {document.value("padding", false), document.value("stream_rotation", false)}};
    for (const auto& entry : document.items()) {
      constexpr std::array kKeys{"version", "target", "padding", "stream_rotation", "tensors"};
      if (!std::ranges::contains(kKeys, entry.key())) fail("unknown key \"{}\"", entry.key());
    }
    for (const auto& entry : document.at("tensors").get<std::map<std::string, std::string>>()) {
      recipe.types[entry.first] =
          with_context(entry.first, [&] { return &format_named(entry.second); });
    }
    return recipe;
  });
}

void check_recipe(const Recipe& recipe, const Checkpoint& model) {
  for (const auto& [name, format] : recipe.types) {
    const Tensor* tensor = model.find(name);
    if (tensor == nullptr || !is_quantizable(*tensor)) {
      fail("{} is no tensor of {} that can be quantized", name, model.origin);
    }
    if (!format->fits(tensor->cols())) {
      fail("{} has rows of {}, which {}'s blocks do not divide", name, tensor->cols(),
           format->name);
    }
  }
}

fs::path save_recipe(const Recipe& recipe, const fs::path& model_file, bool replace) {
  const std::string text = to_text(recipe);
  fs::path stem = model_file;
  if (stem.extension() == ".gguf") stem.replace_extension();
  fs::path path = fs::path(stem) += ".recipe.json";
  for (int number = 2; !replace && is_present(path) && !holds(path, text); ++number) {
    path = fs::path(stem) += fmt::format(".recipe-{}.json", number);
  }
  StagedOutput output(path, /*replace=*/true);
  write_file(output.path(), text);
  return output.commit();
}

}  // namespace bitmill
