#include "pipeline/survey.h"

#include <algorithm>
#include <random>

#include "base/parallel.h"
#include "containers/gguf.h"
#include "methods/allocation.h"
#include "model/architecture.h"
#include "model/backward.h"
#include "model/rotation_keys.h"
#include "pipeline/calibration.h"
#include "pipeline/quantized_copy.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// The rows that write to the stream all bear on each other. Elsewhere, those of one head do.
constexpr Index kStreamChain = 4096;
constexpr Index kInnerChain = 512;
constexpr Damping kGradientDamping{.of_mean = 0.05F, .of_itself = 0.2F};

// A tensor that hardly matters to the calibration text may matter to other text, so each is charged
// this share of what the median tensor loses for each weight, beside its own loss.
constexpr double kDoubt = 0.1;

// Gradients of the logits whose covariance is the curvature of the KL, diag(p) - p p'. A label
// drawn from p has the same, but its size varies far more from token to token.
class Probe {
 public:
  explicit Probe(Index vocabulary) : signs_(vocabulary + kShifts) {
    std::mt19937 random(1);
    for (float& sign : signs_) sign = random() % 2 == 0 ? 1 : -1;
  }

  void replace_logits(Index token, std::span<float> row) const {
    const RowKernels& kernels = dispatch<RowKernels>();
    const float* signs = &signs_[token * 7919 % kShifts];
    thread_local std::vector<float> signed_roots;
    signed_roots.resize(row.size());
    kernels.log_softmax(row);
    kernels.exponentiate(row, 0.5F);
    const float total = kernels.dot(row, signs);
    kernels.multiply(signed_roots, row.data(), signs);
    kernels.multiply(row, row.data(), row.data());
    kernels.combine(row, signed_roots.data(), 1, row.data(), -total);
  }

 private:
  static constexpr Index kShifts = 1 << 18;
  std::vector<float> signs_;
};

ReadRows reader_of(const Tensor& tensor) {
  return [&tensor](Index first, MatrixView values) { tensor.read_floats(first, values); };
}

std::unique_ptr<Spill> rows_spill(const SurveyRequest& request) {
  return std::make_unique<Spill>(request.work.path() / "rows", /*lasts=*/true);
}

Json to_record(const Survey& survey) {
  Json record = Json::object();
  for (const auto& [name, entry] : survey.tensors) {
    Json& own = record[name] = {{"losses", Json::object()},
                                {"energy", WorkFolder::binary(entry.column_energy)},
                                {"importance", WorkFolder::binary(entry.importance)},
                                {"tokens", WorkFolder::binary(entry.token_weights)}};
    for (const auto& [format, loss] : entry.losses) own["losses"][format->name] = loss;
    if (entry.rows) own["rows"] = WorkFolder::binary(entry.rows->saved());
  }
  return record;
}

Survey from_record(const Json& record, const SurveyRequest& request) {
  Survey survey{{}, request.keeps_row_feedback ? rows_spill(request) : nullptr};
  for (const auto& item : record.items()) {
    const Json& own = item.value();
    Survey::Entry& entry = survey.tensors[item.key()];
    entry.column_energy = WorkFolder::numbers<float>(own["energy"]);
    entry.importance = WorkFolder::numbers<float>(own["importance"]);
    entry.token_weights = WorkFolder::numbers<float>(own["tokens"]);
    for (const Format* format : request.formats) {
      if (own["losses"].contains(format->name)) entry.losses[format] = own["losses"][format->name];
    }
    if (own.contains("rows"))
      entry.rows.emplace(WorkFolder::numbers<Index>(own["rows"]), *survey.spill);
  }
  return survey;
}

class Surveyor {
 public:
  Surveyor(const Checkpoint& model, const SurveyRequest& request)
      : model_(model), request_(request) {
    if (request.keeps_row_feedback) result_.spill = rows_spill(request);
  }

  Survey run() {
    const Probe probe(model_.at(kEmbeddingTensor).rows());
    const Objective objective{[&](Index first, MatrixView logits) {
                                parallel_for(logits.rows, [&](Index i) {
                                  probe.replace_logits(first + i, logits.row(i));
                                });
                              },
                              [&](const Flow& flow) { visit(flow); }, [&] { finish_layer(); }};
    Progress progress(request_.task, static_cast<double>(token_count(request_.texts)));
    Matrix gradients = backpropagate(model_, load_draft, request_.texts, objective,
                                     request_.work.path() / "stream", progress);
    add_embedding(gradients.view());
    return std::move(result_);
  }

 private:
  struct Site {
    std::vector<const Tensor*> matrices;
    SiteMoments moments;
  };

  void visit(const Flow& flow) {
    const std::string& name = flow.projection.matrices[0].name;
    check_finite(model_, name, flow.norm_slopes);
    check_finite(model_, name, flow.row_slopes);
    if (!sites_.contains(name)) {
      std::vector<const Tensor*> matrices;
      std::vector<Index> rows;
      for (const Linear& linear : flow.projection.matrices) {
        rows.push_back(matrices.emplace_back(&model_.at(linear.name))->rows());
      }
      const bool is_head = role_of(name).layer < 0;
      const Index chain = is_head ? 0 : flow.projection.norm.present() ? kInnerChain : kStreamChain;
      sites_.emplace(name, Site{std::move(matrices), {flow.input.cols, rows, chain, device_}});
    }
    sites_.at(name).moments.add(flow.input, flow.gradients, room_);
  }

  void finish_layer() {
    for (const auto& [name, site] : sites_) {
      const Weighing columns = site.moments.columns();
      const InputNoise noise = site.moments.input_noise();
      for (std::size_t i = 0; i < site.matrices.size(); ++i) {
        const ChainedMoments& gradients = site.moments.of_gradients(i);
        const std::vector<Factor> chains = gradients.factors(kGradientDamping, RowFeedback::tiles);
        const Weighing rows(gradients, chains, site.moments.tokens());
        Survey::Entry& entry = result_.tensors[site.matrices[i]->name];
        entry = {
            predict_losses(reader_of(*site.matrices[i]), rows, columns, &noise, request_.formats),
            columns.plain};
        if (result_.spill && !chains.empty()) entry.rows.emplace(chains, *result_.spill);
        if (i == 0) entry.token_weights = site.moments.token_weights();
      }
    }
    sites_.clear();
  }

  // An error in a row of the table is an error in the stream, whenever that token comes.
  void add_embedding(MatrixView gradients) {
    const Tensor& table = model_.at(kEmbeddingTensor);
    if (const Hadamard rotation = embedding_rotation(model_); rotation.present()) {
      parallel_for(gradients.rows, [&](Index i) { rotation.apply(gradients[i], gradients[i]); });
    }
    ChainedMoments moments(gradients.cols, 0, device_);
    moments.add(device_.place(gradients, room_));
    const Weighing columns(moments, {}, static_cast<double>(gradients.rows));
    const Weighing rows(std::vector(table.rows(), 1 / static_cast<float>(table.rows())));
    const Prediction looked_up =
        predict_losses(reader_of(table), rows, columns, nullptr, request_.formats);
    Survey::Entry& entry = result_.tensors[table.name];
    for (const auto& [format, loss] : looked_up.losses) {
      entry.losses[format] += loss;
    }
  }

  const Checkpoint& model_;
  const SurveyRequest& request_;
  Device& device_ = active_device();
  Matrix room_{device_};
  std::map<std::string, Site> sites_;
  Survey result_;
};

}  // namespace

const RowFeedback* Survey::row_feedback(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() || !found->second.rows ? nullptr : &*found->second.rows;
}

std::span<const float> Survey::token_weights(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? std::span<const float>() : found->second.token_weights;
}

double Survey::loss(const std::string& name, const Format& format) const {
  const auto found = tensors.find(name);
  return found == tensors.end() || format.is_float() ? 0 : found->second.losses.at(&format);
}

double Survey::loss(const Plan& plan) const {
  double sum = 0;
  for (const TensorInfo& tensor : plan.tensors) sum += loss(tensor.name, *tensor.format);
  return sum;
}

Index survey_disk_bytes(const Checkpoint& model, Index tokens) {
  const ModelConfig config = read_config(model);
  return config.layers * tokens * config.width * Index{sizeof(BFloat16)};
}

Survey survey(const Checkpoint& model, const SurveyRequest& request) {
  if (const std::optional<Json> record = request.work.recall(request.task))
    return from_record(*record, request);
  Survey made = Surveyor(model, request).run();
  if (made.spill) made.spill->flush();
  request.work.keep(request.task, to_record(made));
  return made;
}

void choose_types(Plan& plan, std::span<const Format* const> formats, Index bytes,
                  const Survey& survey) {
  const auto stored_bytes = [](TensorInfo tensor, const Format& format) {
    tensor.format = &format;
    return round_up(tensor.bytes(), kGgufAlignment);
  };
  bytes -= gguf_size(plan.metadata, plan.tensors);
  std::vector<TensorInfo*> open;
  std::map<const Format*, std::vector<double>> losses_per_weight;
  for (const std::size_t i : plan.open) {
    TensorInfo& tensor = plan.tensors[i];
    if (!survey.tensors.contains(tensor.name)) continue;
    open.push_back(&tensor);
    bytes += stored_bytes(tensor, *tensor.format);
    for (const Format* format : formats) {
      if (!format->fits(tensor.cols())) continue;
      losses_per_weight[format].push_back(survey.loss(tensor.name, *format) /
                                          static_cast<double>(tensor.elements()));
    }
  }
  for (auto& [format, losses] : losses_per_weight) std::ranges::sort(losses);

  std::vector<std::vector<Offer>> offers(open.size());
  std::vector<std::vector<const Format*>> offered(open.size());
  for (std::size_t i = 0; i < open.size(); ++i) {
    for (const Format* format : formats) {
      if (!format->fits(open[i]->cols())) continue;
      const std::vector<double>& others = losses_per_weight[format];
      const double doubt =
          kDoubt * others[others.size() / 2] * static_cast<double>(open[i]->elements());
      offers[i].push_back(
          {stored_bytes(*open[i], *format), survey.loss(open[i]->name, *format) + doubt});
      offered[i].push_back(format);
    }
  }
  const std::vector<std::size_t> chosen = allocate(offers, bytes);
  for (std::size_t i = 0; i < open.size(); ++i) open[i]->format = offered[i][chosen[i]];
}

}  // namespace bitmill
