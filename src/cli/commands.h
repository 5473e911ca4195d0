#pragma once

#include <string>

#include "cli/publishing.h"
#include "eval/speed.h"
#include "pipeline/convert.h"
#include "pipeline/evaluate.h"
#include "pipeline/generate.h"
#include "pipeline/importance.h"
#include "pipeline/quantize.h"

// Each command runs its job, and prints the result as text unless it is given a sink for JSON.
namespace bitmill::cli {

using JsonSink = std::function<void(const std::string&)>;

// With `most_kl`, it keeps only the smallest of the targets that meets that.
void quantize_command(const QuantizeOptions& options, std::optional<double> most_kl,
                      const Publishing& publishing, const JsonSink& json);
void convert_command(const ConvertOptions& options, const JsonSink& json);
void imatrix_command(const ImatrixOptions& options, const JsonSink& json);

struct EvalOptions : AssessOptions {
  std::optional<std::string> text_file;
  std::optional<double> most_kl;  // The command fails, after printing, if a model's KL is higher.
  std::vector<std::filesystem::path> reports;
  std::filesystem::path samples;
  bool replace = false;
};
void eval_command(EvalOptions options, const JsonSink& json);

struct BenchOptions {
  ModelLocation model;
  std::string target;  // If given, random weights of this preset take the place of the model's.
  SpeedOptions speed;
};
void bench_command(const BenchOptions& options, const JsonSink& json);

struct InspectOptions {
  ModelLocation model;
  bool tensors = false;
};
void inspect_command(const InspectOptions& options, const JsonSink& json);

struct TokenizeOptions {
  ModelLocation model;
  std::optional<std::string> text;
  std::string file;
  std::string chat_file;
};
void tokenize_command(const TokenizeOptions& options, const JsonSink& json);

struct RunOptions {
  ModelLocation model;
  GenerateOptions generation;
  std::optional<std::string> prompt;
  std::string prompt_file;
  std::optional<std::string> system;
  bool raw = false;
};
void run_command(const RunOptions& options, const JsonSink& json);
// As --json has it.
const char* name_of_end(Reply::End end);

}  // namespace bitmill::cli
