#include "kernels/attention.h"

#include <array>
#include <numeric>

#include "support/numeric.h"

namespace bitmill {
namespace {

RUN_ON_EACH_ISA(Attending);

struct Problem {
  Index tokens, heads, kv_heads, size, distance;
  Matrix q = random_matrix(tokens, heads* size, 1);
  Matrix k = random_matrix(tokens, kv_heads* size, 2);
  Matrix v = random_matrix(tokens, kv_heads* size, 3);
  Matrix cosines = random_matrix(tokens, size, 4, 0.8F);
  Matrix sines = random_matrix(tokens, size, 5, 0.8F);

  std::vector<double> rotated(const float* head, Index position) const {
    std::vector<double> result(head, head + size);
    for (Index i = 0; i < size && distance > 0; ++i) {
      const Index partner = i / distance % 2 == 0 ? i + distance : i - distance;
      result[i] = head[i] * cosines[position][i] + head[partner] * sines[position][i];
    }
    return result;
  }

  Matrix by_definition() const {
    Matrix out(tokens, heads * size);
    for (Index head = 0; head < heads; ++head) {
      const Index shared = head / (heads / kv_heads) * size;
      std::vector<std::vector<double>> keys;
      for (Index t = 0; t < tokens; ++t) {
        keys.push_back(rotated(k[t] + shared, t));
        const auto query = rotated(q[t] + head * size, t);
        std::vector<double> weights(t + 1);
        for (Index s = 0; s <= t; ++s) {
          const double score = std::inner_product(query.begin(), query.end(), keys[s].begin(), 0.0);
          weights[s] = std::exp(score / std::sqrt(size));
        }
        const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
        for (Index s = 0; s <= t; ++s) {
          for (Index i = 0; i < size; ++i) {
            out[t][head * size + i] += static_cast<float>(weights[s] / total * v[s][shared + i]);
          }
        }
      }
    }
    return out;
  }

  void run(std::span<const Segment> segments, Index first, Index count, Matrix& out) const {
    dispatch<AttentionKernels>().attend({q.view().row_range(first, count),
                                         k.view().row_range(first, count),
                                         v.view().row_range(first, count),
                                         out.view().row_range(first, count),
                                         size,
                                         segments,
                                         {cosines.view(), sines.view(), distance},
                                         nullptr,
                                         nullptr});
  }
};

TEST_P(Attending, MatchesTheDefinitionInAnySteps) {
  for (const Problem& problem :
       {Problem{150, 3, 1, 20, 1}, Problem{70, 2, 2, 72, 36}, Problem{9, 14, 2, 16, 0}}) {
    const Matrix expected = problem.by_definition();
    for (const Index step : {1, 7, 150}) {
      KvCache cache(problem.kv_heads, problem.size, problem.tokens);
      Matrix out(problem.tokens, problem.heads * problem.size);
      for (Index first = 0; first < problem.tokens; first += step) {
        const Index count = std::min(step, problem.tokens - first);
        problem.run(std::array{Segment{&cache, first, count}}, first, count, out);
      }
      EXPECT_LT(relative_error(out.view(), expected.view()), 1e-3)
          << problem.size << " by " << step;
    }
  }
}

TEST_P(Attending, KeepsTheSequencesOfABatchApart) {
  const Problem problem{30, 2, 1, 16, 1};
  std::array<KvCache, 3> caches{KvCache(1, 16, 30), KvCache(1, 16, 30), KvCache(1, 16, 30)};
  Matrix together(30, 32);
  problem.run(std::array{Segment{&caches[0], 0, 11}, Segment{&caches[1], 0, 19}}, 0, 30, together);
  Matrix alone(30, 32);
  problem.run(std::array{Segment{&caches[2], 0, 19}}, 11, 19, alone);
  EXPECT_EQ(relative_error(together.view().row_range(11, 19), alone.view().row_range(11, 19)), 0);
}

}  // namespace
}  // namespace bitmill
