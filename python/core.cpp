// Binds the public headers. python/bitmill/ makes them Pythonic.
#include <bitmill/bitmill.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <ranges>

namespace {

namespace nb = nanobind;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;
template <class Value>
using Flat = nb::ndarray<Value, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// File names and pieces of a reply need not be UTF-8, so all text crosses as bytes.
nb::bytes as_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }
std::string as_text(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

bitmill::Words as_words(const std::vector<nb::bytes>& list) {
  return list | std::views::transform(as_text) | std::ranges::to<bitmill::Words>();
}

template <class Work>
auto unlocked(const Work& work) {
  const nb::gil_scoped_release release;
  return work();
}

// Hands each message of a job to a Python function, as (kind, text, fraction, seconds).
class Relay final : public bitmill::Reporter {
 public:
  explicit Relay(nb::callable put) : put_(std::move(put)) {}

  void progress(std::string_view task, double fraction, double seconds_left) override {
    send("progress", task, fraction, seconds_left);
  }
  void finished(std::string_view task, double seconds) override {
    send("finished", task, 1, seconds);
  }
  void notice(std::string_view message) override { send("notice", message); }

  void send(const char* kind, std::string_view text, double fraction = 0, double seconds = 0) {
    const nb::gil_scoped_acquire acquire;
    put_(nb::make_tuple(kind, as_bytes(text), fraction, seconds));
  }

 private:
  nb::callable put_;
};

// A prompt with no role is a text, not a message.
nb::tuple generate(bitmill::LoadedModel& model,
                   const std::vector<std::pair<nb::bytes, nb::bytes>>& turns,
                   const std::vector<nb::bytes>& options, Relay& relay) {
  std::vector<bitmill::Message> messages;
  messages.reserve(turns.size());
  for (const auto& [role, content] : turns) messages.push_back({as_text(role), as_text(content)});
  bitmill::LoadedModel::Prompt prompt = messages;
  if (messages.size() == 1 && messages[0].role.empty()) prompt = messages[0].content;
  const bitmill::Words words = as_words(options);
  const auto listen = [&](std::string_view piece) { relay.send("text", piece); };
  const auto reply = unlocked([&] { return model.generate(prompt, words, listen, &relay); });
  return nb::make_tuple(reply.ids, reply.end, reply.prompt_tokens, reply.prompt_seconds,
                        reply.generation_seconds);
}

// As nb::exception, but for messages that are not UTF-8 too.
template <class Failure>
nb::object add_exception(nb::module_& module, const char* name, nb::handle bases) {
  nb::object type =
      nb::steal(PyErr_NewException((std::string("bitmill.") + name).c_str(), bases.ptr(), nullptr));
  module.attr(name) = type;
  const auto translate = [](const std::exception_ptr& thrown, void* python_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Failure& failure) {
      const nb::object message = as_bytes(failure.what()).attr("decode")("utf-8", "replace");
      PyErr_SetObject(static_cast<PyObject*>(python_type), message.ptr());
    }
  };
  nb::register_exception_translator(translate, type.ptr());
  return type;
}

void bind_jobs(nb::module_& module) {
  nb::class_<Relay>(module, "Relay").def(nb::init<nb::callable>()).def("stop", [](Relay& relay) {
    relay.stop();
  });
  module.def("version", bitmill::version);
  module.def("run_program", [](const std::vector<nb::bytes>& list) {
    return unlocked([words = as_words(list)] { return bitmill::run_program(words); });
  });
  module.def("run_job", [](const std::vector<nb::bytes>& list, Relay& relay) {
    return as_bytes(
        unlocked([&, words = as_words(list)] { return bitmill::run_job(words, &relay); }));
  });
  nb::class_<bitmill::LoadedModel>(module, "Model").def("generate", generate);
  module.def("load", [](const nb::bytes& model, const std::vector<nb::bytes>& list, Relay& relay) {
    return unlocked([&, name = as_text(model), words = as_words(list)] {
      return bitmill::LoadedModel(name, words, &relay);
    });
  });
}

void bind_blocks(nb::module_& module) {
  module.def("block_types", [] {
    nb::list names;
    for (const bitmill::BlockType& type : bitmill::block_types()) names.append(type.name);
    return names;
  });
  module.def("block_size", [](std::string_view name) {
    const bitmill::BlockType type = bitmill::block_type(name);
    return std::pair(type.values, type.bytes);
  });
  module.def(
      "quantize_rows",
      [](std::string_view type, const Flat<const float>& values, std::int64_t row_length,
         const Flat<std::uint8_t>& bytes, const Flat<const float>& importance) {
        bitmill::quantize_rows(type, {values.data(), values.size()}, row_length,
                               std::as_writable_bytes(std::span(bytes.data(), bytes.size())),
                               {importance.data(), importance.size()});
      },
      Unlocked());
  module.def(
      "dequantize_rows",
      [](std::string_view type, const Flat<const std::uint8_t>& bytes, const Flat<float>& values) {
        bitmill::dequantize_rows(type, std::as_bytes(std::span(bytes.data(), bytes.size())),
                                 {values.data(), values.size()});
      },
      Unlocked());
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // A model that a notebook still holds at exit is no leak.
  const nb::object error = add_exception<bitmill::Error>(module, "Error", PyExc_Exception);
  add_exception<bitmill::UsageError>(module, "UsageError",
                                     nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  add_exception<bitmill::Setback>(module, "Setback", error);
  bind_jobs(module);
  bind_blocks(module);
}
