#include "formats/registry.h"
#include "kernels/direct_path.simd.h"
#include "kernels/expanded_path.simd.h"

namespace bitmill::BITMILL_ISA {
namespace {

struct FormatKernels {
  std::uint32_t gguf_type;
  Index panel_block_bytes;
  decltype(IntegerProductKernels::make_panels) make_panels;
  ProductPath (*choose_path)(Index tokens);
};

template <Layout L>
ProductPath choose_path_for(Index tokens) {
  if (tokens == 1) return kDirectPath<L, 1>;
  // The reference is not worth the compile time of more.
  if constexpr (kIsa != Isa::kScalar) {
    if (tokens == 2) return kDirectPath<L, 2>;
    if (tokens <= (kRegisters == 32 ? 4 : 16)) return kDirectPath<L, 4>;
    if constexpr (kRegisters == 32) {
      if (tokens <= 16) return kDirectPath<L, 8>;
    }
  }
  return kExpandedPath<L>;
}

template <class... Types>
constexpr auto kernels_for_each(types::List<Types...>) {
  return std::array{FormatKernels{static_cast<std::uint32_t>(Types::kGgufType),
                                  PanelBlock<Types::kLayout>::kBytes, make_panels<Types::kLayout>,
                                  choose_path_for<Types::kLayout>}...};
}

const FormatKernels& kernels_for(const Format& format) {
  static constexpr auto kAll = kernels_for_each(types::All{});
  return *std::find_if(kAll.begin(), kAll.end(), [&](const FormatKernels& kernels) {
    return kernels.gguf_type == format.gguf_type;
  });
}

Index row_bytes(const Format& format, Index cols) {
  return cols / format.block_size * kernels_for(format).panel_block_bytes / kLanes;
}

void make_any_panels(const Format& format, const std::byte* blocks, Index rows, Index cols,
                     std::byte* panels) {
  kernels_for(format).make_panels(format, blocks, rows, cols, panels);
}

ProductPath choose_path(const Format& format, Index tokens) {
  return kernels_for(format).choose_path(tokens);
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(IntegerProductKernels, row_bytes, make_any_panels, choose_path)
