"""Writes src/formats/types/codebooks.h from the constants of the `gguf` package.

Usage: python scripts/codebooks.py > src/formats/types/codebooks.h
"""

import textwrap

import numpy as np
from gguf import quants

HEAD = """#pragma once

#include <array>
#include <cstdint>

// Written by scripts/codebooks.py. These constants are part of the GGUF formats. An entry has a
// digit for each of its values, the first lowest: that value's rank among the codebook's.
namespace bitmill::types {

// clang-format off"""
TAIL = """// clang-format on

}  // namespace bitmill::types"""
CODEBOOKS = {
    "kIq1Entries": "IQ1_S",
    "kIq2XxsEntries": "IQ2_XXS",
    "kIq2XsEntries": "IQ2_XS",
    "kIq2SEntries": "IQ2_S",
    "kIq3XxsEntries": "IQ3_XXS",
    "kIq3SEntries": "IQ3_S",
}


def entries(type_name: str) -> list[int]:
    codec = getattr(quants, type_name)
    codec.init_grid()
    digits = np.searchsorted(codec.grid_map, codec.grid.reshape(codec.grid_shape))
    digit_bits = (len(codec.grid_map) - 1).bit_length()
    return [sum(int(digit) << (digit_bits * i) for i, digit in enumerate(row)) for row in digits]


def main() -> None:
    print(HEAD)
    for name, type_name in CODEBOOKS.items():
        values = entries(type_name)
        print(f"inline constexpr std::array<std::uint16_t, {len(values)}> {name}{{")
        text = ", ".join(str(value) for value in values) + "};"
        print(textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    "))
    print(TAIL)


if __name__ == "__main__":
    main()
