#include <bitmill/jobs.h>

#include "api/turn.h"
#include "cli/json_output.h"
#include "cli/program.h"

namespace bitmill {
namespace {

void add_option(Words& words, const char* option, const std::string& value) {
  if (!value.empty()) words.insert(words.end(), {option, value});
}

std::vector<Figures> figures_of(Words words, const Words& more, const std::string& model,
                                Reporter* reporter) {
  words.append_range(more);
  words.insert(words.end(), {"--", model});
  const auto all = cli::Document::parse(run_job(words, reporter));
  std::vector<Figures> figures;
  for (const cli::Document& one : all.is_array() ? all : cli::Document::array({all})) {
    const auto number = [&](const char* key) {
      return one.contains(key) && one[key].is_number() ? std::optional(one[key].get<double>())
                                                       : std::nullopt;
    };
    figures.push_back({one.value("output", model), one.at("bytes"),
                       one.value("bits_per_weight", 0.0), number("perplexity"), number("kl"),
                       number("top1"), one.dump()});
  }
  return figures;
}

}  // namespace

std::string run_job(const Words& words, Reporter* reporter) try {
  const Turn turn(reporter);
  std::string result;
  cli::execute(cli::parse_arguments(words), [&](const std::string& text) { result = text; });
  return result;
} catch (const std::filesystem::filesystem_error& error) {
  throw Error(error.what());
}

std::vector<Figures> quantize_model(const std::string& model, const QuantizeRequest& request,
                                    Reporter* reporter) {
  Words words{"quantize"};
  add_option(words, "--to", request.to);
  add_option(words, "--output", request.output);
  add_option(words, "--effort", request.effort);
  add_option(words, "--method", request.method);
  for (const auto& file : request.calibration) add_option(words, "--calibration", file);
  if (request.force) words.emplace_back("--force");
  return figures_of(words, request.more, model, reporter);
}

Figures evaluate_model(const std::string& model, const EvaluateRequest& request,
                       Reporter* reporter) {
  Words words{"eval"};
  add_option(words, "--against", request.against);
  add_option(words, "--text", request.text);
  return figures_of(words, request.more, model, reporter).back();
}

int run_program(const Words& words) {
  const Turn turn(nullptr);
  return cli::run_program(words);
}

std::string version() { return BITMILL_VERSION; }

}  // namespace bitmill
