// Gives scripts a model to run the program on: write_tiny_model FOLDER

#include <cstdio>

#include "base/error.h"
#include "support/tiny_model.h"

int main(int argc, char** argv) try {
  if (argc != 2) bitmill::fail("usage: write_tiny_model FOLDER");
  // Rows of 256 get the K types, and those of 96 the types with blocks of 32.
  bitmill::TinyModel{.layers = 1, .width = 256, .ffn_width = 96}.write(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
