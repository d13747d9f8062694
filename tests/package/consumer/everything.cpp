// Calls each part of the compiled library. Usage: everything LLAMA_FOLDER SCRATCH_FOLDER [NAME_ON_THE_HUB]
#include <filesystem>
#include <iostream>
#include <tensorshard/convert/merge.hpp>
#include <tensorshard/convert/shard.hpp>
#include <tensorshard/models/llama.hpp>
#include <tensorshard/text/hub.hpp>
#include <tensorshard/text/pipeline.hpp>
#include <tensorshard/train/train.hpp>
#include <vector>

namespace ts = tensorshard;
using ts::models::Llama;

int main(int count, char** arguments) {
  const std::filesystem::path scratch = arguments[2];
  const std::vector<std::vector<ts::TokenId>> sequences{{1, 5, 6, 7}};
  ts::train<Llama>(arguments[1], sequences, scratch / "run", {.steps = 1});
  ts::merge(scratch / "run", scratch / "merged");
  ts::shard<ts::int8, Llama>(scratch / "merged", scratch / "sharded", {.ranks = 2});
  ts::Model<Llama, ts::int8> model{scratch / "sharded"};
  ts::generate(model, sequences, {.max_new_tokens = 2});

  if (count > 3) std::cout << ts::Pipeline<Llama, ts::int8>{ts::download(arguments[3])}.generate("A shard is").text;

  try {
    ts::load<ts::bf16, Llama>(scratch / "absent");
  } catch (const ts::FileError&) {
    return 0;
  }
  return 1;
}
