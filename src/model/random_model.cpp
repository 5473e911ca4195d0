#include "model/random_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <random>

#include "base/error.h"
#include "formats/grid.h"
#include "model/model_keys.h"
#include "model/rope.h"
#include "text/bpe/vocabulary.h"
#include "text/tokenizer_spec.h"

namespace bitmill {
namespace {

struct Shape {
  std::string_view name;
  Index layers, width, ffn_width, heads, kv_heads, vocabulary;
};

constexpr std::array kShapes{Shape{"tiny", 2, 256, 512, 4, 2, 512},
                             Shape{"llama-3.2-1b", 16, 2048, 8192, 32, 8, 128256},
                             Shape{"llama-3.2-3b", 28, 3072, 8192, 24, 8, 128256},
                             Shape{"llama-3.1-8b", 32, 4096, 14336, 32, 8, 128256},
                             Shape{"llama-3.1-70b", 80, 8192, 28672, 64, 8, 128256}};

// Rounding a value for each weight would take longer than any benchmark, so rows are cut from this.
std::vector<std::byte> make_pool(const Format& format) {
  constexpr Index kCols = 16384;
  std::minstd_rand random;
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<float> slab(kSlabRows * kCols);
  std::ranges::generate(slab, [&] { return normal(random); });
  std::vector<std::byte> bytes(format.bytes_for(std::ssize(slab)));
  if (format.is_float()) {
    store_floats(format, slab, bytes.data());
    return bytes;
  }
  const auto grid = make_grid(format);
  const std::vector<float> importance(format.reach_in(kCols), 1);
  Codes codes;
  codes.reshape(format.layout, kCols);
  for (Index col = 0; col < kCols; col += std::ssize(importance)) {
    grid->fit(col, &slab[col * kSlabRows], importance.data(), 0, codes);
  }
  grid->pack(codes, kSlabRows, bytes.data());
  return bytes;
}

const std::vector<std::byte>& pool_of(const Format& format) {
  static std::mutex mutex;
  static std::map<const Format*, std::vector<std::byte>> pools;
  const std::scoped_lock lock(mutex);
  std::vector<std::byte>& pool = pools[&format];
  if (pool.empty()) pool = make_pool(format);
  return pool;
}

class RandomRows final : public RowSource {
 public:
  explicit RandomRows(TensorInfo info) : info_(std::move(info)) {
    for (const char letter : info_.name) seed_ = seed_ * 131 + letter;
  }

  std::shared_ptr<const std::byte> read(Index first, Index count) const override {
    const std::vector<std::byte>& pool = pool_of(*info_.format);
    const Index row_bytes = info_.row_bytes();
    const Index block_bytes = info_.format->block_bytes;
    const Index starts = std::ssize(pool) / 2 / block_bytes;
    const std::shared_ptr<std::byte[]> rows(new std::byte[count * row_bytes]);
    for (Index row = 0; row < count; ++row) {
      for (Index done = 0; done < row_bytes; done += starts * block_bytes) {
        const std::uint64_t mixed = (seed_ + first + row + done) * 0x9E3779B97F4A7C15 >> 32;
        std::copy_n(&pool[mixed % starts * block_bytes],
                    std::min(row_bytes - done, starts * block_bytes),
                    &rows[row * row_bytes + done]);
      }
    }
    return {rows, rows.get()};
  }

  std::string origin() const override { return "tensor " + info_.name; }

 private:
  TensorInfo info_;
  std::uint64_t seed_ = 0;
};

void write_byte_tokenizer(Index vocabulary, Metadata& metadata) {
  TokenizerSpec spec;
  for (int byte = 0; byte < 256; ++byte) {
    spec.tokens.push_back(to_printable(std::string(1, static_cast<char>(byte))));
  }
  spec.tokens.emplace_back("th");
  spec.merges = {"t h"};
  spec.rule_name = "gpt-2";
  spec.types.assign(spec.tokens.size(), TokenType::kNormal);
  spec.bos = spec.eos = static_cast<Token>(spec.size());
  spec.tokens.emplace_back("<|endoftext|>");
  spec.types.push_back(TokenType::kControl);
  while (spec.size() < vocabulary) spec.tokens.push_back(fmt::format("[PAD{}]", spec.size()));
  spec.types.resize(vocabulary, TokenType::kUnused);
  write_tokenizer_keys(spec, metadata);
}

}  // namespace

Checkpoint random_checkpoint(std::string_view shape) {
  const auto* found = std::ranges::find(kShapes, shape, &Shape::name);
  if (found == kShapes.end()) {
    std::vector<std::string_view> names(kShapes.size());
    std::ranges::transform(kShapes, names.begin(), &Shape::name);
    fail("{}{}: no such shape; there are {}", kRandomPrefix, shape, fmt::join(names, ", "));
  }
  const ModelConfig sizes{.layers = found->layers,
                          .width = found->width,
                          .ffn_width = found->ffn_width,
                          .heads = found->heads,
                          .kv_heads = found->kv_heads,
                          .head_size = found->width / found->heads,
                          .vocabulary = found->vocabulary,
                          .context = 131072,
                          .norm_epsilon = 1e-5F,
                          .rope_frequencies = {}};
  const Architecture& llama = *find_architecture("llama");
  Checkpoint model{
      fmt::format("{}{}", kRandomPrefix, shape), fmt::format("random-{}", shape), {}, {}};
  model.metadata.set("general.architecture", std::string(llama.name));
  model.metadata.set("general.name", model.name);
  write_size_keys(llama, sizes, model.metadata);
  Rope{.base = 500000}.to_keys(llama, model.metadata);
  write_byte_tokenizer(sizes.vocabulary, model.metadata);
  for (const TensorRule& rule : tensor_rules(llama, sizes)) {
    if (!rule.is_required && rule.name != kHeadTensor) continue;
    model.tensors.push_back(random_tensor({rule.name, rule.shape, &float_format(Storage::kBF16)}));
  }
  return model;
}

Tensor random_tensor(const TensorInfo& info) {
  if (info.rows() == 1)
    return float_tensor(info.name, info.shape, std::vector<float>(info.cols(), 1));
  return {info, std::make_shared<RandomRows>(info)};
}

}  // namespace bitmill
