#pragma once

#include "formats/grid.h"

// The vector code behind grid.h.
namespace bitmill {

struct SlabKernels {
  void (*make_slab)(ConstMatrixView rows, float* slab);
  void (*place_groups)(const Layout& layout, const Codes& codes, float* scales, float* offsets);
  void (*pack)(const Format& format, const Codes& codes, Index rows, std::byte* bytes);
};

struct ScalarGridKernels {
  std::unique_ptr<Grid> (*make)(const Format& format, ScaleSearch search);
};

struct TrellisGridKernels {
  std::unique_ptr<Grid> (*make)(int bits);
};

struct LatticeGridKernels {
  std::unique_ptr<Grid> (*make)(const Format& format);
};

}  // namespace bitmill
