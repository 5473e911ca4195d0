#pragma once

#include <memory>
#include <string>

#include "kernels/cuda/program.h"
#include "kernels/dense.h"

namespace bitmill::cuda {

struct Hardware {
  std::string name;
  int teams;
  int shared_bytes;  // For each team.
  bool has_warpgroup_products;
};

// All that the back end asks of CUDA and its libraries. Jobs are done in the order given, and only
// `copy` and `wait` wait for them. Only `copy` may be called from several threads at once.
class Driver : public Allocator {
 public:
  // Programs are planned for this, and it may be lowered to try those of a smaller GPU.
  Hardware hardware;

  virtual Allocator& pinned_memory() { return host_memory(); }
  virtual void copy(View<const std::byte> from, View<std::byte> to) = 0;
  virtual void run(const Program& program) = 0;
  virtual void wait() = 0;

  // c = a times the transpose of b, whose rows hold floats of the given kind.
  virtual void multiply_rows(Rows<const std::byte> a, Rows<const std::byte> b, Index depth,
                             Storage storage, MatrixView c) = 0;
  // Updates c with a times b.
  virtual void multiply(ConstMatrixView a, ConstMatrixView b, MatrixView c, Update update,
                        Precision precision) = 0;
  virtual void scale_rows(ConstMatrixView input, const float* factors, MatrixView out) = 0;
  virtual void subtract(ConstMatrixView input, MatrixView from) = 0;
  // These three work on upper triangles, as their namesakes for the processor do.
  virtual void add_gram(ConstMatrixView x, MatrixView c) = 0;
  virtual bool factor_cholesky(MatrixView matrix) = 0;
  virtual void solve_cholesky(ConstMatrixView r, MatrixView right) = 0;
};

// For the first GPU that CUDA shows. An Error says why there is none to use.
std::unique_ptr<Driver> open_driver();

}  // namespace bitmill::cuda
