#include "cli/program.h"

#include <csignal>
#include <cstdio>
#include <filesystem>

#include "base/parallel.h"
#include "cli/llama/tools.h"
#include "cli/terminal.h"
#include "kernels/cuda/cuda_device.h"
#include "simd/isa.h"

namespace bitmill::cli {
namespace {

void place_models(Arguments& given) {
  const ModelLocation& model = given.model;
  given.quantize.model = given.convert.model = given.imatrix.model = given.run.model = model;
  given.bench.model = given.inspect.model = given.tokenize.model = model;
  // For eval, that one is the original.
  if (!model.model.empty()) given.eval.original = model;
  for (const std::string& name : given.evaluated) {
    given.eval.models.push_back(
        {name, model.revision, model.overrides, given.eval.original ? "" : model.lora});
  }
}

void run_words(std::span<const std::string> words) {
  active_isa();  // A wrong BITMILL_ISA is reported before anything else happens.
  const Terminal terminal;
  // A tool is named by a link to this program, or else by the first argument.
  for (std::size_t i = 0; i < std::min(words.size(), 2UZ); ++i) {
    const std::string name =
        i == 0 ? std::filesystem::path(words[0]).filename().string() : words[i];
    for (const llama::Tool& tool : llama::kTools) {
      if (name == tool.name) return tool.run(words.subspan(i + 1));
    }
  }
  const Arguments given = parse_arguments(words.subspan(words.empty() ? 0 : 1));
  if (given.command.empty()) return fmt::print("{}", given.answer);
  execute(given,
          given.json ? [](const std::string& text) { fmt::print("{}\n", text); } : JsonSink());
}

int report(std::string_view message, int status = 1) {
  std::fflush(stdout);
  std::fputs(("bitmill: " + printable(message, "\n") + "\n").c_str(), stderr);
  return status;
}

}  // namespace

std::unique_ptr<Device> open_gpu(const Arguments& given) {
  return given.wants_cuda ? with_context("--device cuda", cuda::open_device) : nullptr;
}

void execute(Arguments given, const JsonSink& json) {
  const std::unique_ptr<Device> gpu = open_gpu(given);
  const DeviceScope scope(gpu ? *gpu : cpu_device());
  set_thread_count(given.threads);
  place_models(given);
  const std::string& name = given.command;
  if (name == "quantize")
    return quantize_command(given.quantize, given.most_kl, given.publishing, json);
  if (name == "convert") return convert_command(given.convert, json);
  if (name == "eval") return eval_command(given.eval, json);
  if (name == "run") return run_command(given.run, json);
  if (name == "bench") return bench_command(given.bench, json);
  if (name == "inspect") return inspect_command(given.inspect, json);
  if (name == "imatrix") return imatrix_command(given.imatrix, json);
  if (name == "tokenize") return tokenize_command(given.tokenize, json);
  throw UsageError("name a command that gives JSON, and do not ask for its help");
}

int run_program(std::span<const std::string> words) {
  // A file-size limit then shows as a failed write, which is reported and cleaned up after.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    run_words(words);
    return std::fflush(stdout) == 0 ? 0 : report("cannot write to standard output");
  } catch (const UsageError& error) {
    return report(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return report("out of memory");
  } catch (const std::exception& error) {
    return report(error.what());
  }
}

}  // namespace bitmill::cli
