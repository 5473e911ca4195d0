#pragma once

#include "base/parallel.h"
#include "pipeline/quantize.h"
#include "support/families.h"
#include "support/support.h"

// What the tests of `quantize` share.
namespace bitmill {

namespace fs = std::filesystem;

inline TinyModel with_rows(Index width, Index ffn_width) {
  return {.layers = 1, .width = width, .ffn_width = ffn_width, .heads = 2, .kv_heads = 1};
}

inline void change(TinyModel::Weights& weights, const std::string& name,
                   const std::function<void(std::vector<float>&)>& edit) {
  std::vector<float> values = weights.at(name).to_floats();
  edit(values);
  weights[name] = float_tensor(name, weights[name].shape, values);
}

inline std::string bytes_of(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

inline std::string bytes_of(const Tensor& tensor) {
  const auto stored = tensor.read(0, tensor.rows());
  return {reinterpret_cast<const char*>(stored.get()), static_cast<std::size_t>(tensor.bytes())};
}

inline double kl_of(const QuantizedFile& file) { return file.verdict.value().divergence.kl.mean; }

class Quantize : public testing::Test {
 protected:
  Quantize() {
    use(with_rows(256, 96));
    options_.output = outputs_.path();
    options_.calibration = {.files = {}, .tokens = 256, .context = 32};
  }
  ~Quantize() override { set_thread_count(0); }

  void use(const TinyModel& model) { use(model, model.weights()); }
  void use(const TinyModel& model, const TinyModel::Weights& weights) {
    fs::remove_all(inputs_ / "tiny");
    options_.model = {model.write(inputs_ / "tiny", weights)};
  }

  QuantizedFile run() const { return quantize(options_).files.at(0); }

  std::string run_for_bytes() {
    options_.replace = true;
    return bytes_of(run().path);
  }

  std::vector<std::string> output_names() const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(outputs_.path())) {
      names.push_back(entry.path().filename());
    }
    return names;
  }

  TempFolder inputs_;
  TempFolder outputs_;
  QuantizeOptions options_;
};

}  // namespace bitmill
