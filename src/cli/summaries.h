#pragma once

#include "pipeline/importance.h"
#include "pipeline/quantize.h"

// Results as text, where more than one command prints them.
namespace bitmill::cli {

void print_types(const Composition& composition);
void print_roles(const Composition& composition);
void print_summary(const QuantizeResult& result);
void print_summary(const Imatrix& imatrix, const std::filesystem::path& path);

}  // namespace bitmill::cli
