#pragma once

#include <cstdio>
#include <span>

#include "eval/compare.h"

// Scores in the layout of llama-perplexity's output, which scripts parse.
namespace bitmill::cli::llama {

// The perplexity so far, after each chunk of `context` tokens.
void print_running_perplexity(std::span<const float> losses, Index context, bool as_table);
void print_final_perplexity(std::FILE* stream, std::span<const float> losses);

// Of one model against an original, all of whose scores are finite.
void print_divergence(const Comparison& comparison);

}  // namespace bitmill::cli::llama
