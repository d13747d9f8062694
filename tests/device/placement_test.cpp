// Placement, on devices that are only described. It needs no driver.
#include "compiled/catalog.hpp"
#include "compiled/families.hpp"
#include "device/helpers.hpp"
#include "tensorshard/runtime/model_folder.hpp"

namespace device_test {
namespace {

constexpr std::uint64_t gib = std::uint64_t{1} << 30U;

/// Mixtral 8x7B: 1.3 billion weights in attention, and 45 billion in experts.
constexpr const char* mixtral = R"({"model_type": "mixtral", "vocab_size": 32000, "hidden_size": 4096,
    "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
    "num_local_experts": 8, "num_experts_per_tok": 2})";

struct Placed {
  explicit Placed(std::uint64_t memory, const ts::Options& options = {}, size_t ranks = 1, size_t sharers = 1) {
    auto model = td::recognize(compiled::families(), ts::Config::parse(mixtral, "config.json"));
    const td::Kernels& kernels = compiled::kernels("f16");
    td::ModelPlan plan(td::graph_for_inference(model, nullptr, kernels, options), {ranks, options.sharding, 1, {}},
                       kernels);
    const ocl::DeviceInfo device{.name = "Card", .version = "1", .memory = memory, .largest_buffer = memory / 4};
    result = ocl::DevicePlacement::choose(plan, options, device, sharers, 0);
    host_bytes = td::LoadList(plan.graph, plan.partition, 0).bytes;
    host_page_bytes = plan.cache.layouts[0].page_bytes[0];
    for (const td::DevicePlan::Share& own : result.ranks)
      CHECK(own.weight_bytes + own.activation_bytes + own.cache_bytes <= result.memory);
  }

  td::DevicePlan result;
  std::uint64_t host_bytes = 0, host_page_bytes = 0;
};

constexpr std::uint64_t attention_bytes = 2ULL * 4096 * (2 * 4096 + 2 * 1024),
                        expert_bytes = 2ULL * 8 * 3 * 4096 * 14336, table_bytes = 2ULL * 32000 * 4096,
                        position_bytes = 2ULL * 32 * 2 * 1024;

}  // namespace

TEST_CASE("a device takes everything, or all but the experts, or the first layers, as its memory allows") {
  const Placed all(128 * gib), dense(24 * gib), some(2 * gib);
  CHECK(all.result.summary == "layers 0-31 and the head");
  CHECK(all.result.ranks[0].matrix_bytes == 32 * (attention_bytes + expert_bytes) + table_bytes);
  CHECK(Placed(256 * gib).result.ranks[0].cache_bytes == 262'144 * position_bytes);
  CHECK(all.host_bytes < table_bytes + (16U << 20U));

  CHECK(dense.result.summary == "layers 0-31 (without experts) and the head");
  CHECK(dense.result.ranks[0].matrix_bytes == 32 * attention_bytes + table_bytes);
  CHECK(dense.host_bytes - all.host_bytes == 32 * expert_bytes);
  CHECK(dense.result.ranks[0].cache_bytes > 18 * gib);

  const size_t layers = some.result.layers.size();
  CHECK(some.result.summary == concat("layers 0-", layers - 1, " (without experts)"));
  CHECK(some.result.cache_budget >= 4096 * position_bytes);
  CHECK(some.result.ranks[0].cache_bytes < (attention_bytes + (layers + 1) * 4096 * position_bytes / 32));
  CHECK(all.result.notes.empty());
  CHECK(some.result.notes.at(0).starts_with("Card has room only for " + some.result.summary));
  CHECK(some.host_page_bytes == (32 - layers) * 64 * position_bytes / 32);
}

TEST_CASE("the options overrule what fits, and ranks that share a device share its memory") {
  CHECK(Placed(128 * gib, {.device = {.experts = ts::ExpertPlace::cpu}}).result.expert_layers.empty());
  CHECK(Placed(24 * gib, {.device = {.layers = 2}}).result.summary == "layers 0-1");
  CHECK(Placed(24 * gib, {.device = {.experts = ts::ExpertPlace::device}}).result.summary == "layers 0-6");
  CHECK(Placed(128 * gib, {.device = {.memory = 24 * gib}}).result.expert_layers.empty());
  CHECK(Placed(64 * gib, {}, 2, 1).result.expert_layers.size() == 32);
  CHECK(Placed(64 * gib, {}, 2, 2).result.expert_layers.empty());
  CHECK(Placed(24 * gib, {.cache_bytes = gib}).result.ranks[0].cache_bytes == gib);
}

TEST_CASE("what a device cannot hold is refused, or left to the CPU with the reason") {
  check_fails<ts::OutOfMemory>([] { Placed(2 * gib, {.device = {.layers = 32}}); },
                               {"Card", "all layers", "fewer layers"});
  check_fails<ts::OutOfMemory>([] { Placed(gib, {.device = {.memory = 1U << 20U}}); }, {"1024 KiB", "one layer"});
  check_fails<ts::InvalidArgument>([] { Placed(gib, {.device = {.memory = 2 * gib}}); }, {"has 1024 MiB, not 2048"});
  check_fails<ts::InvalidArgument>([] { open("llama", {.device = {.layers = 1}}); }, {"no device"});
  const Placed tight(3 * gib + (400U << 20U), {.device = {.layers = 32}});
  CHECK(tight.result.cache_positions < 4096);
  CHECK(tight.result.notes.back().find(concat("only ", tight.result.cache_positions, " positions")) !=
        std::string::npos);
  const Placed narrow(6 * gib, {.device = {.layers = 1}});
  REQUIRE(narrow.result.notes.size() == 1);
  CHECK(narrow.result.notes[0] ==
        "the CPU runs the experts of layer 0: a matrix exceeds the device's largest buffer, of 1536 MiB");
}

TEST_CASE("ranks take the devices that are like the best, or those that are named") {
  std::vector<ocl::DeviceInfo> all{
      {.name = "Processor", .version = "1", .type = CL_DEVICE_TYPE_CPU, .memory = 512 * gib},
      {.name = "Built in", .version = "1", .type = CL_DEVICE_TYPE_GPU, .memory = 64 * gib},
      {.name = "Card", .version = "1", .type = CL_DEVICE_TYPE_GPU, .own_memory = true},
      {.name = "Old", .version = "1", .type = CL_DEVICE_TYPE_GPU, .lacks = "a compiler"}};
  all.push_back(all[2]);
  for (size_t number = 0; number < all.size(); ++number) all[number].number = number;
  const auto chosen = [&](const std::vector<size_t>& numbers) {
    std::vector<size_t> result;
    for (const ocl::DeviceInfo& device : ocl::choose_devices(all, numbers)) result.push_back(device.number);
    return result;
  };
  CHECK(chosen({}) == std::vector<size_t>{2, 4});
  CHECK(chosen({4, 2}) == std::vector<size_t>{4, 2});
  check_fails<ts::InvalidArgument>([&] { chosen({5}); }, {"no OpenCL device 5", "the last is 4"});
  check_fails<ts::InvalidArgument>([&] { chosen({1, 2}); }, {"Built in and Card", "one kind"});
  check_fails<ts::Unsupported>([&] { chosen({3}); }, {"Old", "lacks a compiler"});
}

}  // namespace device_test
