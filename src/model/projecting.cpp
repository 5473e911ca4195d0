#include "model/projecting.h"

#include <array>
#include <utility>

#include "base/parallel.h"
#include "kernels/activations.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

Product product_of(const Linear& linear, MatrixView out, Finish finish) {
  return {&linear.weights, linear.bias.empty() ? nullptr : linear.bias.data(), out, finish};
}

}  // namespace

void multiply_all(Device& device, const Projection& projection, ConstMatrixView input,
                  const Norm* norm, MatrixView out, Finish finish) {
  std::array<Product, kMostProducts> products;
  std::size_t count = 0;
  Index col = 0;
  for (const Linear& linear : projection.matrices) {
    products[count++] = product_of(linear, out.col_range(col, linear.weights.rows()), finish);
    col += linear.weights.rows();
    if (count == products.size() || &linear == &projection.matrices.back()) {
      device.multiply(input, norm, {products.data(), std::exchange(count, 0)});
    }
  }
}

ConstMatrixView multiply_and_activate(Device& device, const Projection& projection,
                                      ConstMatrixView input, const Norm* norm, FeedForward kind,
                                      Matrix& scratch) {
  const Finish activation = activation_of(kind);
  scratch.reshape(input.rows, projection.matrices[0].weights.rows());
  const MatrixView out = scratch.view();
  if (kind == FeedForward::kGelu) {
    multiply_all(device, projection, input, norm, out, activation);
    return out;
  }
  if (projection.matrices.size() == 2) {
    device.multiply(input, norm,
                    std::array{product_of(projection.matrices[0], out, activation),
                               product_of(projection.matrices[1], out, Finish::kGate)});
    return out;
  }
  multiply_all(device, projection, input, norm, out, Finish::kStore);
  const MatrixView gates = out.col_range(0, out.cols / 2);
  parallel_for(out.rows, [&](Index token) {
    dispatch<ActivationKernels>().gate(activation, gates.row(token), gates[token],
                                       gates[token] + gates.cols);
  });
  return gates;
}

}  // namespace bitmill
