// Usage: shrink MODEL OUT.gguf
// Quantizes a model, says what it lost, and asks the result a question.
#include <bitmill/bitmill.h>

#include <cmath>
#include <print>

namespace {

struct Log : bitmill::Reporter {
  void finished(std::string_view task, double seconds) override {
    std::println(stderr, "{} took {:.1f} s", task, seconds);
  }
};

void shrink(const std::string& source, const std::filesystem::path& output) {
  Log log;
  const bitmill::Figures file = bitmill::quantize_model(
      source, {.to = "Q4_K_M", .output = output, .effort = "fast"}, &log)[0];
  std::println("{} bytes, KL {:.4f}", file.bytes, file.kl.value_or(NAN));

  bitmill::LoadedModel model(file.path);
  std::println("{}", model.generate("Why is the sky blue?", {"--max-tokens", "40"}).text);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw bitmill::UsageError("usage: shrink MODEL OUT.gguf");
  shrink(argv[1], argv[2]);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  std::fputc('\n', stderr);
  return 1;
}
