// tensorshard._core, which is private. It is the only file that knows Python; _core.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cli/program.hpp"
#include "python/native/api.hpp"
#include "python/native/mpi.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace python { namespace {

namespace nb = nanobind;
namespace ts = tensorshard;
using namespace nb::literals;

/// Releases the GIL. Before 3.14, Python unwinds a daemon thread that wants it back while Python exits, and a
/// destructor would then abort the process. So that thread sleeps instead.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { acquire(); }

  void heed_signals() {
    acquire();
    std::exception_ptr raised;
    if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nb::python_error());
    state_ = PyEval_SaveThread();
    if (raised) std::rethrow_exception(raised);
  }

 private:
  void acquire() const noexcept {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

using Unlocked = nb::call_guard<WithoutGil>;

// Python's objects only share what they stand for, so that no other thread ever releases one of them.
struct BellHandle {
  std::shared_ptr<Bell> bell = std::make_shared<Bell>();
};
struct CallHandle {
  SharedCall call;
};
struct ModelHandle {
  std::shared_ptr<Model> model;
};

void raise_in_python(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception&) {
    const Failure failure = Failure::current();
    const nb::object kind = nb::module_::import_("tensorshard._errors").attr(failure.kind.c_str());
    PyErr_SetString(kind.ptr(), ts::detail::printable(failure.message).c_str());
  }
}

/// The array owns its values.
nb::ndarray<nb::numpy, float> array_of(std::vector<float> values) {
  auto owned = std::make_unique<std::vector<float>>(std::move(values));
  owned->reserve(1);  // An empty array needs an address too.
  const nb::capsule owner(owned.get(), [](void* held) noexcept { delete static_cast<std::vector<float>*>(held); });
  std::vector<float>* held = owned.release();
  return {held->data(), {held->size()}, owner};
}

void bind_calls(nb::module_& module) {
  nb::class_<BellHandle>(module, "Bell")
      .def(nb::init<>())
      .def("fileno", [](const BellHandle& self) { return self.bell->descriptor(); })
      .def("clear", [](const BellHandle& self) { self.bell->clear(); });
  nb::class_<CallHandle>(module, "Call")
      .def("take", [](const CallHandle& self) { return self.call->take(); })
      .def("ring", [](const CallHandle& self, const BellHandle& handle) { self.call->ring(handle.bell); })
      .def("has_events", [](const CallHandle& self) { return self.call->has_events(); })
      .def("ended", [](const CallHandle& self) { return self.call->ended(); })
      .def("acknowledge", [](const CallHandle& self) { self.call->acknowledge(); })
      .def("cancel", [](const CallHandle& self) { self.call->cancel(); })
      .def("take_values", [](const CallHandle& self) { return array_of(self.call->take_values()); });
}

void bind_model(nb::module_& module) {
  using Text = const std::string&;
  nb::class_<ModelHandle>(module, "Model")
      .def(
          "generate",
          [](const ModelHandle& self, const std::vector<std::string>& prompts, Text options, bool chats, bool streams) {
            WithoutGil unlocked;
            return CallHandle{
                generate(*self.model, prompts, options, chats, streams, [&] { unlocked.heed_signals(); })};
          })
      .def(
          "encode",
          [](const ModelHandle& self, Text action, Text texts, Text options) {
            return CallHandle{encode(*self.model, action, texts, options)};
          },
          Unlocked())
      .def("transcribe",
           [](const ModelHandle& self, const nb::bytes& audio, Text options) {
             return CallHandle{transcribe(*self.model, {audio.c_str(), audio.size()}, options)};
           })
      .def("on_sequence", [](const ModelHandle& self, Text action,
                             Text options) { return CallHandle{on_sequence(*self.model, action, options)}; })
      .def("tokenizer", [](const ModelHandle& self) { return tokenizer_of(*self.model); });
  module.def(
      "open_model",
      [](Text options, Communicator communicator) {
        const auto [model, life] = open_model(options, communicator);
        return std::pair(ModelHandle{model}, CallHandle{life});
      },
      "options"_a, "communicator"_a.none());
}

void bind_tokenizer(nb::module_& module) {
  nb::class_<ts::Tokenizer>(module, "Tokenizer")
      .def(nb::init<std::string>(), Unlocked())
      .def(
          "encode",
          [](const ts::Tokenizer& self, const std::string& text, bool add_special_tokens, bool split_special_tokens) {
            return self.encode(text, {add_special_tokens, split_special_tokens});
          },
          Unlocked())
      .def(
          "decode",
          [](const ts::Tokenizer& self, const std::vector<ts::TokenId>& ids, bool skip_special_tokens) {
            return self.decode(ids, skip_special_tokens);
          },
          Unlocked());
}

/// Its arguments are bytes, since those of a process need not be UTF-8.
int run_program(const std::vector<nb::bytes>& arguments) {
  std::vector<const char*> words{"tensorshard"};
  for (const nb::bytes& argument : arguments) words.push_back(argument.c_str());
  return cli::run_program(static_cast<int>(words.size()), words.data());
}

void bind_commands(nb::module_& module) {
  using Text = const std::string&;
  module.def("find_tokenizer", [](Text options) { return CallHandle{find_tokenizer(options)}; });
  module.def(
      "shard", [](Text options, Communicator communicator) { return CallHandle{shard(options, communicator)}; },
      "options"_a, "communicator"_a.none());
  module.def(
      "merge", [](Text options, Communicator communicator) { return CallHandle{merge(options, communicator)}; },
      "options"_a, "communicator"_a.none());
  module.def(
      "run_command",
      [](std::vector<std::string> arguments, Communicator communicator, bool paced) {
        return CallHandle{run_command(std::move(arguments), communicator, paced)};
      },
      "arguments"_a, "communicator"_a.none(), "paced"_a);
  module.def("run_program", run_program);
  module.def("end_mpi", end_mpi);
}

}}  // namespace python

NB_MODULE(_core, module) {
  nanobind::set_leak_warnings(false);  // A daemon thread may hold a model to the end.
  nanobind::register_exception_translator(python::raise_in_python);
  module.attr("version") = TENSORSHARD_VERSION;
  python::bind_calls(module);
  python::bind_tokenizer(module);
  python::bind_model(module);
  python::bind_commands(module);
}
