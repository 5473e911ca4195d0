#include "pipeline/tuning.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "base/parallel.h"
#include "kernels/host_scope.h"
#include "model/backward.h"
#include "model/basis.h"
#include "model/hf_order.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

constexpr Index kStepTokens = 1024;
constexpr Index kHeldOutTokens = 2048;
constexpr Index kChecks = 3;
constexpr Index kRowsOfLogits = 256;
constexpr float kRate = 0.002F;
// While steps are long they add noise, which the short ones at the end take away again.
constexpr double kWorthGoingOn = 1.1;

// Texts, and the original's stream for them as its last layer leaves it.
struct Lesson {
  std::span<const Text> texts;
  ConstMatrixView states;

  // Splits off the first texts: at least one, and more as far as `tokens` allows.
  Lesson take(Index tokens) {
    std::size_t count = 1;
    while (count < texts.size() && token_count(texts.first(count + 1)) <= tokens) ++count;
    const Lesson taken{texts.first(count), states.row_range(0, token_count(texts.first(count)))};
    *this = {texts.subspan(count),
             states.row_range(taken.states.rows, states.rows - taken.states.rows)};
    return taken;
  }
};

// The logarithms of some factors, moved by Adam.
class Factors {
 public:
  explicit Factors(std::size_t count)
      : logarithms_(count), slopes_(count), means_(count), squares_(count) {}

  void add_slopes(std::span<const float> slopes) {
    std::ranges::transform(slopes_, slopes, slopes_.begin(), std::plus());
  }

  // `step` counts from one.
  void move(Index step, float rate) {
    constexpr float kMeanMemory = 0.8F;
    constexpr float kSquareMemory = 0.95F;
    const auto steps = static_cast<float>(step);
    const float unbiased =
        rate * std::sqrt(1 - std::pow(kSquareMemory, steps)) / (1 - std::pow(kMeanMemory, steps));
    for (std::size_t i = 0; i < slopes_.size(); ++i) {
      const float slope = std::exchange(slopes_[i], 0);
      means_[i] = std::lerp(slope, means_[i], kMeanMemory);
      squares_[i] = std::lerp(slope * slope, squares_[i], kSquareMemory);
      if (squares_[i] > 0) logarithms_[i] -= unbiased * means_[i] / std::sqrt(squares_[i]);
    }
  }

  std::vector<float> values() const {
    std::vector<float> values = logarithms_;
    for (float& value : values) value = std::exp(value);
    return values;
  }

 private:
  std::vector<float> logarithms_;
  std::vector<float> slopes_;
  std::vector<float> means_;
  std::vector<float> squares_;
};

// So that what is judged is what will be stored.
Tensor as_stored(const Tensor& vector, const Format& format) {
  std::vector<std::byte> bytes(format.bytes_for(vector.elements()));
  store_floats(format, vector.to_floats(), bytes.data());
  return memory_tensor({vector.name, vector.shape, &format}, std::move(bytes));
}

class Tuner {
 public:
  Tuner(const Checkpoint& original, Checkpoint& result, std::filesystem::path scratch)
      : original_(original), result_(result), scratch_(std::move(scratch)), written_(result) {
    for (Tensor& tensor : written_.tensors) tensor = runnable(original, tensor);
  }

  Tuning run(std::span<const Text> texts) {
    const Matrix states = final_states(original_, load_as_floats, texts);
    Lesson rest{texts, states.view()};
    const Lesson held_out = rest.take(std::min(kHeldOutTokens, states.rows() / 4));
    Progress progress("Tuning", static_cast<double>(rest.states.rows));
    std::vector<Lesson> lessons;
    while (!rest.texts.empty()) lessons.push_back(rest.take(kStepTokens));
    const Index steps = std::ssize(lessons);

    Checkpoint best = written_;
    const double before = divergence(best, held_out);
    double least = before;
    for (Index step = 1; step <= steps; ++step) {
      learn(lessons[step - 1], progress);
      const float rate = kRate * std::min(1.0F, static_cast<float>(step) / 3) *
                         static_cast<float>(steps + 1 - step) / static_cast<float>(steps);
      for (auto& [stem, factors] : factors_) factors.move(step, rate);
      if (step * kChecks / steps == (step - 1) * kChecks / steps) continue;
      Checkpoint model = student();
      const double kl = divergence(model, held_out);
      if (kl < least) std::tie(least, best) = std::pair(kl, std::move(model));
      if (!(kl < before * kWorthGoingOn)) break;
    }
    for (std::size_t i = 0; i < best.tensors.size(); ++i) {
      if (best.tensors[i].source != written_.tensors[i].source)
        result_.tensors[i] = best.tensors[i];
    }
    return {before, least};
  }

 private:
  // A factor goes to a weight and its bias alike.
  Checkpoint student() const {
    Checkpoint model = written_;
    for (Tensor& tensor : model.tensors) {
      const auto found = factors_.find(stem_of(tensor.name));
      if (found == factors_.end()) continue;
      tensor =
          tensor.shape.size() > 1
              ? rescaled(tensor, found->second.values())
              : as_stored(rebased(tensor, {}, {.factors = found->second.values()}), *tensor.format);
    }
    return model;
  }

  // Turns the student's logits, and a copy of the original's, into log-probabilities, and gives
  // both of each token to `use`.
  template <class Use>
  void compare(ConstMatrixView states, MatrixView logits, const Use& use) {
    wanted_.reshape(logits.rows, logits.cols);
    forward_.run_head(head_, states, wanted_.view());
    parallel_for(logits.rows, [&](Index token) {
      kernels_.log_softmax(wanted_.view().row(token));
      kernels_.log_softmax(logits.row(token));
      use(token, wanted_.view().row(token), logits.row(token));
    });
  }

  Matrix final_states(const Checkpoint& model, const LoadWeights& load,
                      std::span<const Text> texts) {
    LayerStream stream(model, forward_, texts);
    for (Index i = 0; i < forward_.config().layers; ++i) {
      stream.run(load_layer(model, forward_.config(), i, load));
    }
    return stream.take_states();
  }

  double divergence(const Checkpoint& model, const Lesson& lesson) {
    const ModelConfig& config = forward_.config();
    const Matrix states = final_states(model, load_as_stored, lesson.texts);
    const Projection head = load_head(model, config, load_as_stored);
    std::vector<float> losses(states.rows());
    Matrix logits;
    for (Index first = 0; first < std::ssize(losses); first += kRowsOfLogits) {
      logits.reshape(std::min(kRowsOfLogits, std::ssize(losses) - first), config.vocabulary);
      forward_.run_head(head, states.view().row_range(first, logits.rows()), logits.view());
      compare(lesson.states.row_range(first, logits.rows()), logits.view(),
              [&](Index token, std::span<float> wanted, std::span<float> reached) {
                losses[first + token] = kernels_.divergence(wanted, reached.data());
              });
    }
    return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
  }

  void learn(const Lesson& lesson, Progress& progress) {
    const auto seed = [&](Index first, MatrixView logits) {
      compare(lesson.states.row_range(first, logits.rows), logits,
              [&](Index /*token*/, std::span<float> wanted, std::span<float> reached) {
                kernels_.exponentiate(wanted, 1);
                kernels_.exponentiate(reached, 1);
                kernels_.combine(reached, reached.data(), 1, wanted.data(), -1);
              });
    };
    backpropagate(student(), load_as_stored, lesson.texts,
                  {seed, [&](const Flow& flow) { add_slopes(flow); }}, scratch_ / "stream",
                  progress);
  }

  void add_slopes(const Flow& flow) {
    const auto add = [&](const std::string& stem, std::span<const float> slopes) {
      const auto can_change = [&](const Tensor* vector) {
        return vector == nullptr || vector->rows() > 1 || vector->format->is_float();
      };
      if (slopes.empty() || !can_change(written_.find(stem + ".weight")) ||
          !can_change(written_.find(stem + ".bias")))
        return;
      factors_.try_emplace(stem, slopes.size()).first->second.add_slopes(slopes);
    };
    add(flow.projection.norm_name, flow.norm_slopes);
    Index first = 0;
    for (const Linear& linear : flow.projection.matrices) {
      const Tensor& tensor = written_.at(linear.name);
      // A tensor that was only copied stays as it is.
      if (!flow.row_slopes.empty() && can_rescale(*tensor.format) &&
          tensor.format != original_.at(linear.name).format) {
        add(stem_of(linear.name), flow.row_slopes.subspan(first, tensor.rows()));
      }
      first += tensor.rows();
    }
  }

  const HostScope scope_;
  const RowKernels& kernels_ = dispatch<RowKernels>();
  const Checkpoint& original_;
  Checkpoint& result_;
  std::filesystem::path scratch_;
  Checkpoint written_;
  Forward forward_{original_};
  Projection head_ = load_head(original_, forward_.config(), load_as_floats);
  Matrix wanted_;
  std::map<std::string, Factors> factors_;
};

}  // namespace

Tuning tune(const Checkpoint& original, std::span<const Text> texts, Checkpoint& written,
            const std::filesystem::path& scratch) {
  return Tuner(original, written, scratch).run(texts);
}

}  // namespace bitmill
