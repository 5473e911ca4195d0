#pragma once

#include "formats/format.h"

// The grids of GPTQ, AWQ, compressed-tensors and EXL3 checkpoints. Their files keep codes and
// scales in separate tensors; here each row is blocks, as for any other format. Each is made on
// first use, and then exists once.
namespace bitmill {

// A block has this many levels, low bits first, each as its distance from the lowest. Then come
// the scale, as a float, and the zero point, as a signed byte.
inline constexpr Index kCodeBlock = 32;
constexpr Index code_bytes(int bits) { return kCodeBlock * bits / 8; }

// Signed levels of 1 to 8 bits. `reach` is a multiple of kCodeBlock, or Format::kWholeRow.
const Format& integer_format(int bits, Index reach, bool has_zero_points = false);
// E4M3 floats under a scale for each row, in the same blocks.
const Format& float8_format();
bool has_code_blocks(const Format& format);

// NVFP4 under a scale for the whole matrix. The first takes it from each block; the second's grid
// has it as 2^-halvings.
const Format& scaled_nvfp4_format();
const Format& nvfp4_format(int halvings);

const Format& trellis_format(int bits);

// F32 values that a file holds in this format, for which the kernels have no panel.
const Format& widened_format(const Format& stored);

// Whether all that `from` can hold in rows of `cols` has the same levels and scales in `to`. Unless
// that is to be `exact`, an offset may be rounded to 16 bits.
bool nests(const Format& from, const Format& to, Index cols, bool exact = true);
// Rewrites one row, for formats that nest.
void regrid(const Format& from, const std::byte* row, Index cols, const Format& to, std::byte* out);

// The smallest of the kernels' formats that this nests in, or null.
const Format* carrier_of(const Format& format, Index cols);

}  // namespace bitmill
