#include "kernels/product.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <numeric>

#include "base/parallel.h"
#include "kernels/product_path.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// Up to here, a product waits for memory rather than arithmetic.
constexpr Index kFewTokens = 8;
// With fewer, a task would spend much of its time preparing weights.
constexpr Index kTokensWorthATask = 96;

struct Plan {
  const Product* product;
  ProductPath path;
  Index token_bytes;
  std::byte* encoded;
  bool encodes;  // False if an earlier product needs the same form.
};

// Products that run in the same tasks: one, or one and its gate.
struct Chain {
  std::span<const Plan> plans;
  Index task_rows;
  Index task_tokens;
  Index token_parts;
  Index tasks;
};

ProductPath choose_path(const Weights& weights, Index tokens) {
  if (weights.format().is_float()) {
    return dispatch<FloatProductKernels>().choose_path(weights.format(), tokens);
  }
  return weights.integer_kernels().choose_path(weights.format(), tokens);
}

void make_plans(std::span<const Product> products, ConstMatrixView input, std::span<Plan> plans) {
  thread_local std::array<Buffer<std::byte>, kMostProducts> storage;
  for (std::size_t i = 0; i < plans.size(); ++i) {
    const Product& product = products[i];
    assert(product.weights->cols() == input.cols && product.out.rows == input.rows);
    const ProductPath path = choose_path(*product.weights, input.rows);
    Plan& plan = plans[i];
    plan = {&product, path, path.encoding->token_bytes(input.cols), nullptr, false};
    for (const Plan& earlier : plans.first(i)) {
      if (earlier.path.encoding == path.encoding &&
          earlier.product->weights->input_steps == product.weights->input_steps) {
        plan.encoded = earlier.encoded;
      }
    }
    if (plan.encoded != nullptr) continue;
    plan.encodes = true;
    const Index padded_tokens = round_up(input.rows, path.encoding->tile_tokens);
    plan.encoded = storage[i].at_least(padded_tokens * plan.token_bytes);
  }
}

const float* after_steps(const InputSteps& steps, const float* row, Index cols) {
  if (!steps.present()) return row;
  thread_local Buffer<float> storage;
  float* rounded = storage.at_least(2 * cols);
  if (steps.rounding.present()) {
    std::copy_n(row, cols, rounded);
    dispatch<InputRoundingKernels>().round(steps.rounding, std::span(rounded, cols));
    row = rounded;
  }
  if (steps.order == nullptr) return row;
  float* ordered = rounded + cols;
  for (Index col = 0; col < cols; ++col) ordered[col] = row[(*steps.order)[col]];
  return ordered;
}

void encode(ConstMatrixView input, const Norm* norm, std::span<const Plan> plans) {
  // A tile's unused places are computed too, and leftovers there could be slow subnormals.
  for (const Plan& plan : plans) {
    const Index tile = plan.path.encoding->tile_tokens;
    if (!plan.encodes || input.rows % tile == 0) continue;
    std::memset(plan.encoded + input.rows / tile * tile * plan.token_bytes, 0,
                tile * plan.token_bytes);
  }
  const RowKernels& row_kernels = dispatch<RowKernels>();
  const Index task_tokens = input.rows <= 2 * kFewTokens ? kFewTokens / 2 : 24;
  parallel_ranges(input.rows, task_tokens, [&](Index first, Index count) {
    thread_local Buffer<float> normalized;
    for (Index token = first; token < first + count; ++token) {
      const float* row = input[token];
      if (norm != nullptr) {
        row_kernels.normalize(*norm, row, normalized.at_least(input.cols));
        row = normalized.data();
      }
      for (const Plan& plan : plans) {
        if (!plan.encodes) continue;
        const Index place = token % plan.path.encoding->tile_tokens;
        plan.path.encoding->encode(after_steps(plan.product->weights->input_steps, row, input.cols),
                                   input.cols, place,
                                   plan.encoded + (token - place) * plan.token_bytes);
      }
    }
  });
}

// With few tokens, each thread streams one long stretch of weights. With many, tasks are small, so
// that threads finish together.
Chain make_chain(std::span<const Plan> plans, Index tokens) {
  Index strip = 1;
  Index tile = 1;
  for (const Plan& plan : plans) {
    strip = std::lcm(strip, plan.path.strip_rows);
    tile = std::lcm(tile, plan.path.encoding->tile_tokens);
  }
  const Index rows = plans[0].product->weights->rows();
  const Index threads = thread_count();
  const Index task_rows =
      tokens <= kFewTokens ? round_up(ceil_div(rows, threads), strip) : Weights::kRowStep;
  const Index row_parts = ceil_div(rows, task_rows);
  const Index wanted_parts = threads == 1 ? 1 : ceil_div(8 * threads, row_parts);
  const Index parts = std::clamp<Index>(tokens / kTokensWorthATask, 1, wanted_parts);
  const Index task_tokens = round_up(ceil_div(tokens, parts), tile);
  const Index token_parts = ceil_div(tokens, task_tokens);
  return {plans, task_rows, task_tokens, token_parts, row_parts * token_parts};
}

void run_task(const Chain& chain, Index task) {
  const Index first_row = task / chain.token_parts * chain.task_rows;
  const Index first_token = task % chain.token_parts * chain.task_tokens;
  for (const Plan& plan : chain.plans) {
    Product part = *plan.product;
    const Index tokens = std::min(chain.task_tokens, part.out.rows - first_token);
    part.out = part.out.row_range(first_token, tokens);
    const Index last_row = std::min(first_row + chain.task_rows, part.weights->rows());
    for (Index row = first_row; row < last_row; row += plan.path.strip_rows) {
      plan.path.run_strip(part, plan.encoded + first_token * plan.token_bytes, row);
    }
  }
}

void multiply_by_pages(ConstMatrixView input, const Norm* norm, const Product& product) {
  const Weights::Paging* paging = product.weights->paging();
  if (paging == nullptr) return multiply(input, norm, {&product, 1});
  for (Index first = 0; first < product.out.cols; first += paging->rows) {
    const Weights page = paging->load(first, std::min(paging->rows, product.out.cols - first));
    const Product part{&page, product.bias == nullptr ? nullptr : product.bias + first,
                       product.out.col_range(first, page.rows()), product.finish};
    multiply(input, norm, {&part, 1});
  }
}

}  // namespace

void multiply(ConstMatrixView input, const Norm* norm, std::span<const Product> products) {
  assert(products.size() <= kMostProducts);
  if (input.rows == 0) return;
  if (std::ranges::any_of(products,
                          [](const Product& p) { return p.weights->paging() != nullptr; })) {
    for (const Product& product : products) multiply_by_pages(input, norm, product);
    return;
  }
  std::array<Plan, kMostProducts> plan_storage;
  const std::span plans(plan_storage.data(), products.size());
  make_plans(products, input, plans);
  encode(input, norm, plans);

  std::array<Chain, kMostProducts> chains;
  Index tasks = 0;
  for (std::size_t first = 0, chain = 0; first < plans.size(); ++chain) {
    const bool gated = first + 1 < plans.size() && products[first + 1].finish == Finish::kGate;
    chains[chain] = make_chain(plans.subspan(first, gated ? 2 : 1), input.rows);
    tasks += chains[chain].tasks;
    first += chains[chain].plans.size();
  }
  parallel_for(tasks, [&](Index task) {
    const Chain* chain = chains.data();
    for (; task >= chain->tasks; ++chain) task -= chain->tasks;
    run_task(*chain, task);
  });
}

}  // namespace bitmill
