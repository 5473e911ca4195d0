#include "kernels/activations.h"

#include "kernels/path_support.simd.h"

namespace bitmill::BITMILL_ISA {
namespace {

void gate(Finish activation, std::span<float> out, const float* gates, const float* values) {
  each_vector(std::ssize(out), [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    const Floats raw = load_some(gates + i, left);
    const Floats opening = activation == Finish::kGelu ? finished<Finish::kGelu>(raw, nullptr, 0)
                                                       : finished<Finish::kSilu>(raw, nullptr, 0);
    store_some(&out[i], opening * load_some(values + i, left), left);
  });
}

void gate_by_sigmoid(std::span<float> values, const float* gates) {
  each_vector(std::ssize(values), [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    store_some(&values[i], load_some(&values[i], left) / (1.0F + exp(-load_some(gates + i, left))),
               left);
  });
}

void soft_cap(std::span<float> values, float cap) {
  each_vector(std::ssize(values), [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    const Floats growth = exp(load_some(&values[i], left) * (2 / cap));
    store_some(&values[i], (growth - 1.0F) / (growth + 1.0F) * cap, left);
  });
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(ActivationKernels, gate, gate_by_sigmoid, soft_cap)
