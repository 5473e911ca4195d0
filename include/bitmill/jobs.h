#pragma once

#include <bitmill/reporter.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace bitmill {

// As on the command line: {"--threads", "4", "--fold"}.
using Words = std::vector<std::string>;

// Any command, such as {"inspect", "model.gguf"}. Returns what --json would print.
std::string run_job(const Words& words, Reporter* reporter = nullptr);

// Each field is the option of its name. An empty one has that option's default.
struct QuantizeRequest {
  std::string to{};
  std::filesystem::path output{};
  std::string effort{};
  std::string method{};
  std::vector<std::filesystem::path> calibration{};
  bool force = false;
  Words more{};
};

struct EvaluateRequest {
  std::string against{};
  std::filesystem::path text{};
  Words more{};
};

// One model's result. A figure that was not measured is left out, and `json` has all the others.
struct Figures {
  std::filesystem::path path;
  std::int64_t bytes = 0;
  double bits_per_weight = 0;
  std::optional<double> perplexity;
  std::optional<double> kl;
  std::optional<double> top1;
  std::string json;
};

// `model` is a name on the hub, a folder or a GGUF file. There is one result for each target.
std::vector<Figures> quantize_model(const std::string& model, const QuantizeRequest& request = {},
                                    Reporter* reporter = nullptr);
Figures evaluate_model(const std::string& model, const EvaluateRequest& request = {},
                       Reporter* reporter = nullptr);

// The program itself, given its name and arguments. It prints, and returns the exit status.
int run_program(const Words& words);

std::string version();

}  // namespace bitmill
#pragma GCC visibility pop
