#pragma once

#include <cstddef>

#include "kernels/product.h"

// The seam between the scheduling of products and their vector code.
namespace bitmill {

// A form of the activations. Tokens are interleaved in tiles, which a kernel reads as one stream.
struct Encoding {
  Index tile_tokens;
  Index (*token_bytes)(Index cols);
  void (*encode)(const float* row, Index cols, Index place_in_tile, std::byte* tile);
};

// One way to compute a product, chosen by format and number of tokens.
struct ProductPath {
  const Encoding* encoding;
  Index strip_rows;
  // Computes the strip of rows that starts at `first_row`, for all of the product's tokens.
  void (*run_strip)(const Product& product, const std::byte* encoded, Index first_row);
};

struct IntegerProductKernels {
  Index (*row_bytes)(const Format& format, Index cols);
  void (*make_panels)(const Format& format, const std::byte* blocks, Index rows, Index cols,
                      std::byte* panels);
  ProductPath (*choose_path)(const Format& format, Index tokens);
};

struct FloatProductKernels {
  ProductPath (*choose_path)(const Format& format, Index tokens);
};

}  // namespace bitmill
