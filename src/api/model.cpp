#include <bitmill/model.h>

#include "api/turn.h"
#include "base/parallel.h"
#include "cli/program.h"

namespace bitmill {
namespace {

cli::Arguments parse_run(const std::string& model, Words options) {
  options.insert(options.begin(), "run");
  options.insert(options.end(), {"--", model});
  cli::Arguments given = cli::parse_arguments(options);
  if (given.command.empty() || given.run.prompt || !given.run.prompt_file.empty()) {
    throw UsageError("--help, --prompt and --file are for the command line");
  }
  return given;
}

}  // namespace

struct LoadedModel::State {
  Device& device() const { return gpu ? *gpu : cpu_device(); }

  std::string name;
  int threads = 0;
  std::unique_ptr<Device> gpu;
  Checkpoint checkpoint;
  std::unique_ptr<Generator> generator;
};

LoadedModel::LoadedModel(const std::string& model, const Words& options, Reporter* reporter)
    : state_(std::make_unique<State>()) {
  const Turn turn(reporter);
  const cli::Arguments given = parse_run(state_->name = model, options);
  state_->gpu = cli::open_gpu(given);
  const DeviceScope scope(state_->device());
  set_thread_count(state_->threads = given.threads);
  state_->checkpoint = open_checkpoint(given.model);
  state_->generator = std::make_unique<Generator>(state_->checkpoint, given.run.generation);
}

LoadedModel::LoadedModel(LoadedModel&&) noexcept = default;
LoadedModel& LoadedModel::operator=(LoadedModel&&) noexcept = default;
LoadedModel::~LoadedModel() = default;

Generated LoadedModel::generate(const Prompt& prompt, const Words& options,
                                const Listener& listener, Reporter* reporter) {
  const Turn turn(reporter);
  const cli::Arguments given = parse_run(state_->name, options);
  if (!given.model.lora.empty() || !given.model.overrides.empty() || given.wants_cuda) {
    throw UsageError(
        "the adapter, template, metadata and device are chosen when a model is loaded");
  }
  const DeviceScope scope(state_->device());
  set_thread_count(given.threads > 0 ? given.threads : state_->threads);
  Generator& generator = *state_->generator;
  generator.set_options(given.run.generation);

  std::vector<ChatMessage> messages;
  if (given.run.system) messages.push_back({"system", *given.run.system});
  const auto* text = std::get_if<std::string>(&prompt);
  if (text == nullptr && given.run.raw) throw UsageError("--raw continues a text, not messages");
  if (text != nullptr) {
    messages.push_back({"user", *text});
  } else {
    for (const Message& message : std::get<1>(prompt))
      messages.push_back({message.role, message.content});
  }
  const bool continues =
      text != nullptr && !given.run.system && (given.run.raw || !generator.can_chat());
  const Reply reply =
      continues ? generator.complete(*text, listener) : generator.chat(messages, listener);
  return {reply.text,          reply.tokens,         cli::name_of_end(reply.end),
          reply.prompt_tokens, reply.prompt_seconds, reply.generation_seconds};
}

}  // namespace bitmill
