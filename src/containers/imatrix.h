#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/numbers.h"

namespace bitmill {

// What one weight tensor's inputs were like.
struct ImatrixEntry {
  std::vector<float> sums;    // Of the squares in each column, expert after expert.
  std::vector<float> counts;  // Of the tokens that each expert saw.

  // The mean squares, laid out as `sums`; 1 for an expert that saw nothing.
  std::vector<float> importance() const;
};

// llama.cpp's importance matrix.
struct Imatrix {
  std::map<std::string, ImatrixEntry, std::less<>> entries;  // By names like "blk.0.ffn_up.weight".
  std::vector<std::string> datasets;
  Index chunk_count = 0;
  Index chunk_size = 512;  // Assumed for the legacy form, which does not record it.

  // Gives what one run over both texts would have.
  void merge(const Imatrix& other);
};

enum class ImatrixForm { kGguf, kLegacy };

// Either form. Every sum and count is finite and not negative.
Imatrix read_imatrix(const std::filesystem::path& path);
void write_imatrix(const std::filesystem::path& path, const Imatrix& imatrix, ImatrixForm form);

}  // namespace bitmill
