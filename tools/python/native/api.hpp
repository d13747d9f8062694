// What module.cpp binds. Strings named `options` are JSON objects.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "python/native/call.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace python {

class Model;

/// Cancelling `life` closes the model. It ends once the memory is free, or with the reason why loading failed.
struct Opened {
  std::shared_ptr<Model> model;
  SharedCall life;  ///< It has the event "loaded", with the model's description.
};

/// The Fortran handle of an MPI communicator. Without one, the ranks are the processes of the launcher, if any.
using Communicator = std::optional<int>;

Opened open_model(const std::string& options, Communicator communicator);
std::optional<tensorshard::Tokenizer> tokenizer_of(const Model& model);

/// `prompts` are each JSON. It calls `pause` now and then, which may throw.
SharedCall generate(Model& model, std::span<const std::string> prompts, const std::string& options, bool chats,
                    bool streams, const std::function<void()>& pause);
/// `action` is "embed", "classify" or "rerank". `texts` is a JSON array of texts, or of pairs.
SharedCall encode(Model& model, const std::string& action, const std::string& texts, const std::string& options);
/// `audio` is float32 samples if the options have a sample_rate, else the bytes of a file unless they name one.
SharedCall transcribe(Model& model, std::string audio, const std::string& options);
/// `action` is "new", "forward", "fork", "truncate" or "drop".
SharedCall on_sequence(Model& model, const std::string& action, const std::string& options);

/// The folder of a model's tokenizer, which is downloaded if need be.
SharedCall find_tokenizer(const std::string& options);
SharedCall shard(const std::string& options, Communicator communicator);
SharedCall merge(const std::string& options, Communicator communicator);
/// A command of the command line. What it prints becomes the events "print". If `paced`, it waits after each.
SharedCall run_command(std::vector<std::string> arguments, Communicator communicator, bool paced);

}  // namespace python
