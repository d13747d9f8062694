// The fields of each struct: their defaults, their order by name and by position, and the small types.
#include <stop_token>

#include "helpers.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/train/train.hpp"

namespace release_0_1_0 {

using Sizes = std::vector<size_t>;

bool go_on(const ts::Progress& /*progress*/) { return true; }
void pass_over(std::string_view /*warning*/) {}

TEST_CASE("the fields of TensorNames") {
  const ts::TensorNames defaults{};
  CHECK(defaults.prefix == "model.");
  CHECK(defaults.embedding == "embed_tokens");
  CHECK(defaults.positions.empty());
  CHECK(defaults.embedding_norm.empty());
  CHECK(defaults.project_in == "project_in");
  CHECK(defaults.project_out == "project_out");
  CHECK(defaults.final_norm == "norm");
  CHECK(defaults.head == "lm_head");
  CHECK(defaults.layer == "layers.#.");
  CHECK(defaults.attention_norm == "input_layernorm");
  CHECK(defaults.qkv == "self_attn.qkv_proj");
  CHECK(defaults.query == "self_attn.q_proj");
  CHECK(defaults.key == "self_attn.k_proj");
  CHECK(defaults.value == "self_attn.v_proj");
  CHECK(defaults.output == "self_attn.o_proj");
  CHECK(defaults.query_norm == "self_attn.q_norm");
  CHECK(defaults.key_norm == "self_attn.k_norm");
  CHECK(defaults.position_bias.empty());
  CHECK(defaults.filter_first.empty());
  CHECK(defaults.filter_second.empty());
  CHECK(defaults.filter_norm.empty());
  CHECK(defaults.cross_norm.empty());
  CHECK(defaults.cross_query.empty());
  CHECK(defaults.cross_key.empty());
  CHECK(defaults.cross_value.empty());
  CHECK(defaults.cross_output.empty());
  CHECK(defaults.mlp_norm == "post_attention_layernorm");
  CHECK(defaults.gate == "mlp.gate_proj");
  CHECK(defaults.up == "mlp.up_proj");
  CHECK(defaults.down == "mlp.down_proj");
  CHECK(defaults.router == "mlp.gate");
  CHECK(defaults.expert == "mlp.experts.#.");
  CHECK(defaults.shared_expert == "mlp.shared_expert.");
  CHECK(defaults.shared_expert_gate == "mlp.shared_expert_gate");
  CHECK(defaults.expert_gate == "gate_proj");
  CHECK(defaults.expert_up == "up_proj");
  CHECK(defaults.expert_down == "down_proj");

  const ts::TensorNames by_name{.prefix = "0",
                                .embedding = "1",
                                .positions = "2",
                                .embedding_norm = "3",
                                .project_in = "4",
                                .project_out = "5",
                                .final_norm = "6",
                                .head = "7",
                                .layer = "8",
                                .attention_norm = "9",
                                .qkv = "10",
                                .query = "11",
                                .key = "12",
                                .value = "13",
                                .output = "14",
                                .query_norm = "15",
                                .key_norm = "16",
                                .position_bias = "17",
                                .filter_first = "18",
                                .filter_second = "19",
                                .filter_norm = "20",
                                .cross_norm = "21",
                                .cross_query = "22",
                                .cross_key = "23",
                                .cross_value = "24",
                                .cross_output = "25",
                                .mlp_norm = "26",
                                .gate = "27",
                                .up = "28",
                                .down = "29",
                                .router = "30",
                                .expert = "31",
                                .shared_expert = "32",
                                .shared_expert_gate = "33",
                                .expert_gate = "34",
                                .expert_up = "35",
                                .expert_down = "36"};
  const ts::TensorNames by_position{"0",  "1",  "2",  "3",  "4",  "5",  "6",  "7",  "8",  "9",  "10", "11", "12",
                                    "13", "14", "15", "16", "17", "18", "19", "20", "21", "22", "23", "24", "25",
                                    "26", "27", "28", "29", "30", "31", "32", "33", "34", "35", "36"};
  for (const ts::TensorNames& given : {by_name, by_position}) {
    CHECK(given.prefix == "0");
    CHECK(given.embedding == "1");
    CHECK(given.positions == "2");
    CHECK(given.embedding_norm == "3");
    CHECK(given.project_in == "4");
    CHECK(given.project_out == "5");
    CHECK(given.final_norm == "6");
    CHECK(given.head == "7");
    CHECK(given.layer == "8");
    CHECK(given.attention_norm == "9");
    CHECK(given.qkv == "10");
    CHECK(given.query == "11");
    CHECK(given.key == "12");
    CHECK(given.value == "13");
    CHECK(given.output == "14");
    CHECK(given.query_norm == "15");
    CHECK(given.key_norm == "16");
    CHECK(given.position_bias == "17");
    CHECK(given.filter_first == "18");
    CHECK(given.filter_second == "19");
    CHECK(given.filter_norm == "20");
    CHECK(given.cross_norm == "21");
    CHECK(given.cross_query == "22");
    CHECK(given.cross_key == "23");
    CHECK(given.cross_value == "24");
    CHECK(given.cross_output == "25");
    CHECK(given.mlp_norm == "26");
    CHECK(given.gate == "27");
    CHECK(given.up == "28");
    CHECK(given.down == "29");
    CHECK(given.router == "30");
    CHECK(given.expert == "31");
    CHECK(given.shared_expert == "32");
    CHECK(given.shared_expert_gate == "33");
    CHECK(given.expert_gate == "34");
    CHECK(given.expert_up == "35");
    CHECK(given.expert_down == "36");
  }
}

TEST_CASE("the fields of SizeKeys") {
  const ts::SizeKeys defaults{};
  CHECK(defaults.vocabulary == "vocab_size");
  CHECK(defaults.hidden == "hidden_size");
  CHECK(defaults.intermediate == "intermediate_size");
  CHECK(defaults.layers == "num_hidden_layers");
  CHECK(defaults.heads == "num_attention_heads");
  CHECK(defaults.kv_heads == "num_key_value_heads");
  CHECK(defaults.head_size == "head_dim");
  CHECK(defaults.positions == "max_position_embeddings");
  CHECK(defaults.norm_epsilon == "rms_norm_eps");
  CHECK(defaults.activation == "hidden_act");

  const ts::SizeKeys by_name{.vocabulary = "0",
                             .hidden = "1",
                             .intermediate = "2",
                             .layers = "3",
                             .heads = "4",
                             .kv_heads = "5",
                             .head_size = "6",
                             .positions = "7",
                             .norm_epsilon = "8",
                             .activation = "9"};
  const ts::SizeKeys by_position{"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"};
  for (const ts::SizeKeys& given : {by_name, by_position}) {
    CHECK(given.vocabulary == "0");
    CHECK(given.hidden == "1");
    CHECK(given.intermediate == "2");
    CHECK(given.layers == "3");
    CHECK(given.heads == "4");
    CHECK(given.kv_heads == "5");
    CHECK(given.head_size == "6");
    CHECK(given.positions == "7");
    CHECK(given.norm_epsilon == "8");
    CHECK(given.activation == "9");
  }
}

TEST_CASE("the fields of SizeDefaults") {
  const ts::SizeDefaults defaults{};
  CHECK(defaults.expansion == 0);
  CHECK(defaults.kv_heads == 0);
  CHECK(defaults.head_size == 0);
  CHECK(defaults.positions == 2048);
  CHECK(defaults.norm_epsilon == 1e-6F);

  const ts::SizeDefaults by_name{.expansion = 1, .kv_heads = 2, .head_size = 3, .positions = 4, .norm_epsilon = 0.5F};
  const ts::SizeDefaults by_position{1, 2, 3, 4, 0.5F};
  for (const ts::SizeDefaults& given : {by_name, by_position}) {
    CHECK(given.expansion == 1);
    CHECK(given.kv_heads == 2);
    CHECK(given.head_size == 3);
    CHECK(given.positions == 4);
    CHECK(given.norm_epsilon == 0.5F);
  }
}

TEST_CASE("the fields of RopeDefaults") {
  const ts::RopeDefaults defaults{};
  CHECK(defaults.theta == 10000);
  CHECK(!defaults.fraction);
  CHECK(defaults.theta_key == "rope_theta");
  CHECK(defaults.fraction_key == "partial_rotary_factor");

  const ts::RopeDefaults by_name{.theta = 2.5, .fraction = 0.5, .theta_key = "a", .fraction_key = "b"};
  const ts::RopeDefaults by_position{2.5, 0.5, "a", "b"};
  for (const ts::RopeDefaults& given : {by_name, by_position}) {
    CHECK(given.theta == 2.5);
    CHECK(given.fraction == 0.5);
    CHECK(given.theta_key == "a");
    CHECK(given.fraction_key == "b");
  }
}

TEST_CASE("the fields of Biases") {
  const ts::Biases defaults{};
  CHECK(!defaults.qkv);
  CHECK(!defaults.output);
  CHECK(!defaults.mlp);
  CHECK(!defaults.head);
  CHECK(defaults.norm);

  const ts::Biases by_name{.qkv = true, .output = true, .mlp = true, .head = true, .norm = false};
  const ts::Biases by_position{true, true, true, true, false};
  for (const ts::Biases& given : {by_name, by_position}) {
    CHECK(given.qkv);
    CHECK(given.output);
    CHECK(given.mlp);
    CHECK(given.head);
    CHECK(!given.norm);
  }
}

TEST_CASE("the fields of Scores") {
  const ts::Scores defaults{};
  CHECK(!defaults.scale);
  CHECK(!defaults.divide_by_layer);
  CHECK(defaults.clip == 0);
  CHECK(!defaults.normalize_heads);
  CHECK(defaults.alibi_maximum == 8);
  CHECK(defaults.buckets == 0);
  CHECK(defaults.bucket_distance == 0);

  const ts::Scores by_name{.scale = 0.5F,
                           .divide_by_layer = true,
                           .clip = 1.5F,
                           .normalize_heads = true,
                           .alibi_maximum = 2.5F,
                           .buckets = 3,
                           .bucket_distance = 4};
  const ts::Scores by_position{0.5F, true, 1.5F, true, 2.5F, 3, 4};
  for (const ts::Scores& given : {by_name, by_position}) {
    CHECK(given.scale == 0.5F);
    CHECK(given.divide_by_layer);
    CHECK(given.clip == 1.5F);
    CHECK(given.normalize_heads);
    CHECK(given.alibi_maximum == 2.5F);
    CHECK(given.buckets == 3);
    CHECK(given.bucket_distance == 4);
  }
}

TEST_CASE("the fields of Mixture") {
  const ts::Mixture defaults{};
  CHECK(defaults.experts == 0);
  CHECK(defaults.chosen == 0);
  CHECK(defaults.width == 0);
  CHECK(defaults.shared_width == 0);
  CHECK(defaults.renormalize);
  CHECK(defaults.dense_layers.empty());

  const ts::Mixture by_name{
      .experts = 1, .chosen = 2, .width = 3, .shared_width = 4, .renormalize = false, .dense_layers = Sizes{5}};
  const ts::Mixture by_position{1, 2, 3, 4, false, Sizes{5}};
  for (const ts::Mixture& given : {by_name, by_position}) {
    CHECK(given.experts == 1);
    CHECK(given.chosen == 2);
    CHECK(given.width == 3);
    CHECK(given.shared_width == 4);
    CHECK(!given.renormalize);
    CHECK(given.dense_layers == Sizes{5});
  }
}

TEST_CASE("the fields of Rope") {
  const ts::Rope defaults{};
  CHECK(defaults.frequencies.empty());
  CHECK(defaults.amplitude == 1);
  CHECK(defaults.base_length == 0);
  CHECK(defaults.long_frequencies.empty());

  const ts::Rope by_name{
      .frequencies = Floats{0.5F}, .amplitude = 1.5F, .base_length = 2, .long_frequencies = Floats{2.5F}};
  const ts::Rope by_position{Floats{0.5F}, 1.5F, 2, Floats{2.5F}};
  for (const ts::Rope& given : {by_name, by_position}) {
    CHECK(given.frequencies == Floats{0.5F});
    CHECK(given.amplitude == 1.5F);
    CHECK(given.base_length == 2);
    CHECK(given.long_frequencies == Floats{2.5F});
  }
}

TEST_CASE("the fields of Dimensions") {
  const ts::Dimensions defaults{};
  CHECK(defaults.vocabulary == 0);
  CHECK(defaults.hidden == 0);
  CHECK(defaults.intermediate == 0);
  CHECK(defaults.layers == 0);
  CHECK(defaults.heads == 0);
  CHECK(defaults.kv_heads == 0);
  CHECK(defaults.head_size == 0);
  CHECK(defaults.positions == 0);
  CHECK(defaults.norm_epsilon == 1e-5F);
  CHECK(!defaults.biases.qkv);
  CHECK(!defaults.activation);
  CHECK(defaults.rope.frequencies.empty());
  CHECK(defaults.windows.empty());
  CHECK(defaults.scores.buckets == 0);
  CHECK(defaults.mixture.experts == 0);
  CHECK(defaults.encoder_layers == 0);
  CHECK(defaults.embedding_width == 0);
  CHECK(defaults.logit_scale == 1);
  CHECK(!defaults.normalize_head);
  CHECK(defaults.norm_gain);
  CHECK(defaults.final_norm);
  CHECK(!defaults.normed_residual);
  CHECK(!defaults.document_end);

  const ts::Dimensions by_name{.vocabulary = 1,
                               .hidden = 2,
                               .intermediate = 3,
                               .layers = 4,
                               .heads = 5,
                               .kv_heads = 6,
                               .head_size = 7,
                               .positions = 8,
                               .norm_epsilon = 0.5F,
                               .biases = ts::Biases{true},
                               .activation = ts::Activation::relu,
                               .rope = ts::Rope{.base_length = 9},
                               .windows = Sizes{10},
                               .scores = ts::Scores{.buckets = 11},
                               .mixture = ts::Mixture{12},
                               .encoder_layers = 13,
                               .embedding_width = 14,
                               .logit_scale = 1.5F,
                               .normalize_head = true,
                               .norm_gain = false,
                               .final_norm = false,
                               .normed_residual = true,
                               .document_end = 15};
  const ts::Dimensions by_position{1,
                                   2,
                                   3,
                                   4,
                                   5,
                                   6,
                                   7,
                                   8,
                                   0.5F,
                                   ts::Biases{true},
                                   ts::Activation::relu,
                                   ts::Rope{.base_length = 9},
                                   Sizes{10},
                                   ts::Scores{.buckets = 11},
                                   ts::Mixture{12},
                                   13,
                                   14,
                                   1.5F,
                                   true,
                                   false,
                                   false,
                                   true,
                                   15};
  for (const ts::Dimensions& given : {by_name, by_position}) {
    CHECK(given.vocabulary == 1);
    CHECK(given.hidden == 2);
    CHECK(given.intermediate == 3);
    CHECK(given.layers == 4);
    CHECK(given.heads == 5);
    CHECK(given.kv_heads == 6);
    CHECK(given.head_size == 7);
    CHECK(given.positions == 8);
    CHECK(given.norm_epsilon == 0.5F);
    CHECK(given.biases.qkv);
    CHECK(given.activation == ts::Activation::relu);
    CHECK(given.rope.base_length == 9);
    CHECK(given.windows == Sizes{10});
    CHECK(given.scores.buckets == 11);
    CHECK(given.mixture.experts == 12);
    CHECK(given.encoder_layers == 13);
    CHECK(given.embedding_width == 14);
    CHECK(given.logit_scale == 1.5F);
    CHECK(given.normalize_head);
    CHECK(!given.norm_gain);
    CHECK(!given.final_norm);
    CHECK(given.normed_residual);
    CHECK(given.document_end == 15);
  }
}

TEST_CASE("the fields of Options") {
  const ts::Options defaults{};
  CHECK(defaults.ranks == 0);
  CHECK(defaults.threads == 0);
  CHECK(defaults.sharding == ts::Sharding::exact);
  CHECK(defaults.expert_groups == 1);
  CHECK(defaults.chunk == 512);
  CHECK(defaults.cache_bytes == 0);
  CHECK(defaults.shares.empty());
  CHECK(defaults.overrides.empty());
  CHECK(!defaults.random_weights);
  CHECK(!defaults.on_progress);
  CHECK(!defaults.on_warning);
  CHECK(defaults.max_memory == 0);
  CHECK(!defaults.resident_layers);
  CHECK(defaults.scratch_folder.empty());

  const ts::Options by_name{.ranks = 2,
                            .threads = 3,
                            .sharding = ts::Sharding::megatron,
                            .expert_groups = 4,
                            .chunk = 5,
                            .cache_bytes = 6,
                            .shares = Sizes{7},
                            .overrides = {{"a", "1"}},
                            .random_weights = true,
                            .on_progress = go_on,
                            .on_warning = pass_over,
                            .max_memory = 8,
                            .resident_layers = 9U,
                            .scratch_folder = "b"};
  const ts::Options by_position{
      2, 3, ts::Sharding::megatron, 4, 5, 6, Sizes{7}, {{"a", "1"}}, true, go_on, pass_over, 8, 9U, "b"};
  for (const ts::Options& given : {by_name, by_position}) {
    CHECK(given.ranks == 2);
    CHECK(given.threads == 3);
    CHECK(given.sharding == ts::Sharding::megatron);
    CHECK(given.expert_groups == 4);
    CHECK(given.chunk == 5);
    CHECK(given.cache_bytes == 6);
    CHECK(given.shares == Sizes{7});
    CHECK((given.overrides.at(0).first == "a" && given.overrides.at(0).second == "1"));
    CHECK(given.random_weights);
    CHECK((given.on_progress != nullptr));
    CHECK((given.on_warning != nullptr));
    CHECK(given.max_memory == 8);
    CHECK(given.resident_layers == 9U);
    CHECK(given.scratch_folder == "b");
  }
}

TEST_CASE("the fields of GenerateOptions") {
  const ts::GenerateOptions defaults{};
  CHECK(defaults.max_new_tokens == 128);
  CHECK(!defaults.temperature);
  CHECK(!defaults.top_k);
  CHECK(!defaults.top_p);
  CHECK(!defaults.repetition_penalty);
  CHECK(!defaults.seed);
  CHECK(!defaults.end_tokens);
  CHECK(defaults.stop.empty());
  CHECK(!defaults.cancel.stop_possible());

  const std::stop_source source;
  const ts::GenerateOptions by_name{.max_new_tokens = 1,
                                    .temperature = 0.5F,
                                    .top_k = 2U,
                                    .top_p = 0.25F,
                                    .repetition_penalty = 1.5F,
                                    .seed = 3U,
                                    .end_tokens = Ids{4},
                                    .stop = {"a"},
                                    .cancel = source.get_token()};
  const ts::GenerateOptions by_position{1, 0.5F, 2U, 0.25F, 1.5F, 3U, Ids{4}, {"a"}, source.get_token()};
  for (const ts::GenerateOptions& given : {by_name, by_position}) {
    CHECK(given.max_new_tokens == 1);
    CHECK(given.temperature == 0.5F);
    CHECK(given.top_k == 2U);
    CHECK(given.top_p == 0.25F);
    CHECK(given.repetition_penalty == 1.5F);
    CHECK(given.seed == 3U);
    CHECK(given.end_tokens == Ids{4});
    CHECK(given.stop.at(0) == "a");
    CHECK((given.cancel == source.get_token()));
  }
}

TEST_CASE("the fields of Request") {
  const ts::Request defaults{};
  CHECK(defaults.sequence == nullptr);
  CHECK(defaults.ids.empty());
  CHECK(defaults.logits == ts::Rows::last);
  CHECK(defaults.hidden == ts::Rows::none);

  ts::Sequence sequence;
  const Ids ids{1, 2};
  const ts::Request by_name{.sequence = &sequence, .ids = ids, .logits = ts::Rows::none, .hidden = ts::Rows::all};
  const ts::Request by_position{&sequence, ids, ts::Rows::none, ts::Rows::all};
  for (const ts::Request& given : {by_name, by_position}) {
    CHECK(given.sequence == &sequence);
    CHECK(given.ids.size() == 2);
    CHECK(given.logits == ts::Rows::none);
    CHECK(given.hidden == ts::Rows::all);
  }
}

TEST_CASE("the fields of Progress") {
  const ts::Progress defaults{};
  CHECK(defaults.task.empty());
  CHECK(defaults.bytes_done == 0);
  CHECK(defaults.bytes_total == 0);
  CHECK(defaults.files == 0);

  const ts::Progress by_name{.task = "a", .bytes_done = 1, .bytes_total = 2, .files = 3};
  const ts::Progress by_position{"a", 1, 2, 3};
  for (const ts::Progress& given : {by_name, by_position}) {
    CHECK(given.task == "a");
    CHECK(given.bytes_done == 1);
    CHECK(given.bytes_total == 2);
    CHECK(given.files == 3);
  }
}

TEST_CASE("the fields of Token") {
  const ts::Token defaults{};
  CHECK(defaults.prompt == 0);
  CHECK(defaults.id == 0);
  CHECK(defaults.text.empty());

  const ts::Token by_name{.prompt = 1, .id = 2, .text = "a"};
  const ts::Token by_position{1, 2, "a"};
  for (const ts::Token& given : {by_name, by_position}) {
    CHECK(given.prompt == 1);
    CHECK(given.id == 2);
    CHECK(given.text == "a");
  }
}

TEST_CASE("the fields of Completion") {
  const ts::Completion defaults{};
  CHECK(defaults.ids.empty());
  CHECK(defaults.text.empty());
  CHECK(defaults.finish_reason == ts::FinishReason::length);

  const ts::Completion by_name{.ids = Ids{1}, .text = "a", .finish_reason = ts::FinishReason::cancelled};
  const ts::Completion by_position{Ids{1}, "a", ts::FinishReason::cancelled};
  for (const ts::Completion& given : {by_name, by_position}) {
    CHECK(given.ids == Ids{1});
    CHECK(given.text == "a");
    CHECK(given.finish_reason == ts::FinishReason::cancelled);
  }
}

TEST_CASE("the fields of SamplingDefaults") {
  const ts::SamplingDefaults defaults{};
  CHECK(defaults.temperature == 0);
  CHECK(defaults.top_k == 0);
  CHECK(defaults.top_p == 1);
  CHECK(defaults.repetition_penalty == 1);
  CHECK(defaults.end_tokens.empty());

  const ts::SamplingDefaults by_name{
      .temperature = 0.5F, .top_k = 1, .top_p = 0.25F, .repetition_penalty = 1.5F, .end_tokens = Ids{2}};
  const ts::SamplingDefaults by_position{0.5F, 1, 0.25F, 1.5F, Ids{2}};
  for (const ts::SamplingDefaults& given : {by_name, by_position}) {
    CHECK(given.temperature == 0.5F);
    CHECK(given.top_k == 1);
    CHECK(given.top_p == 0.25F);
    CHECK(given.repetition_penalty == 1.5F);
    CHECK(given.end_tokens == Ids{2});
  }
}

TEST_CASE("the fields of MergeOptions") {
  const ts::MergeOptions defaults{};
  CHECK(defaults.tag.empty());
  CHECK(!defaults.on_progress);
  CHECK(!defaults.on_warning);

  const ts::MergeOptions by_name{.tag = "a", .on_progress = go_on, .on_warning = pass_over};
  const ts::MergeOptions by_position{"a", go_on, pass_over};
  for (const ts::MergeOptions& given : {by_name, by_position}) {
    CHECK(given.tag == "a");
    CHECK((given.on_progress != nullptr));
    CHECK((given.on_warning != nullptr));
  }
}

TEST_CASE("the fields of AdamOptions") {
  const ts::AdamOptions defaults{};
  CHECK(defaults.weight_decay == 0.01);
  CHECK(defaults.beta1 == 0.9);
  CHECK(defaults.beta2 == 0.999);
  CHECK(defaults.epsilon == 1e-8);
  CHECK(defaults.bias_correction);
  CHECK(defaults.frozen_limit == 3);
  CHECK(defaults.group_elements == 4194304);

  const ts::AdamOptions by_name{.weight_decay = 0.5,
                                .beta1 = 0.25,
                                .beta2 = 0.75,
                                .epsilon = 0.125,
                                .bias_correction = false,
                                .frozen_limit = 1.5,
                                .group_elements = 2};
  const ts::AdamOptions by_position{0.5, 0.25, 0.75, 0.125, false, 1.5, 2};
  for (const ts::AdamOptions& given : {by_name, by_position}) {
    CHECK(given.weight_decay == 0.5);
    CHECK(given.beta1 == 0.25);
    CHECK(given.beta2 == 0.75);
    CHECK(given.epsilon == 0.125);
    CHECK(!given.bias_correction);
    CHECK(given.frozen_limit == 1.5);
    CHECK(given.group_elements == 2);
  }
}

TEST_CASE("the fields of TrainOptions") {
  const ts::TrainOptions defaults{};
  CHECK(defaults.steps == 0);
  CHECK(defaults.batch == 8);
  CHECK(defaults.learning_rate == 5e-5);
  CHECK(defaults.schedule == ts::Schedule::constant);
  CHECK(defaults.warmup_steps == 0);
  CHECK(defaults.clip == 1);
  CHECK(defaults.router_loss == 0);
  CHECK(defaults.optimizer == ts::OptimizerKind::adamw);
  CHECK(defaults.adam.weight_decay == 0.01);
  CHECK(defaults.freeze_step == 0);
  CHECK(defaults.shuffle);
  CHECK(defaults.seed == 0);
  CHECK(defaults.ranks == 0);
  CHECK(defaults.threads == 0);
  CHECK(!defaults.zero);
  CHECK(defaults.expert_groups == 1);
  CHECK(defaults.chunk == 1024);
  CHECK(!defaults.recompute);
  CHECK(defaults.save_every == 0);
  CHECK(!defaults.resume);
  CHECK(!defaults.on_step);
  CHECK(!defaults.on_progress);
  CHECK(!defaults.on_warning);

  const ts::TrainOptions by_name{.steps = 1,
                                 .batch = 2,
                                 .learning_rate = 0.5,
                                 .schedule = ts::Schedule::cosine,
                                 .warmup_steps = 3,
                                 .clip = 1.5,
                                 .router_loss = 2.5,
                                 .optimizer = ts::OptimizerKind::onebit_adam,
                                 .adam = ts::AdamOptions{3.5},
                                 .freeze_step = 4,
                                 .shuffle = false,
                                 .seed = 5,
                                 .ranks = 6,
                                 .threads = 7,
                                 .zero = 8U,
                                 .expert_groups = 9,
                                 .chunk = 10,
                                 .recompute = true,
                                 .save_every = 11,
                                 .resume = true,
                                 .on_step = [](const ts::TrainStep&) { return true; },
                                 .on_progress = go_on,
                                 .on_warning = pass_over};
  const ts::TrainOptions by_position{1,
                                     2,
                                     0.5,
                                     ts::Schedule::cosine,
                                     3,
                                     1.5,
                                     2.5,
                                     ts::OptimizerKind::onebit_adam,
                                     ts::AdamOptions{3.5},
                                     4,
                                     false,
                                     5,
                                     6,
                                     7,
                                     8U,
                                     9,
                                     10,
                                     true,
                                     11,
                                     true,
                                     [](const ts::TrainStep&) { return true; },
                                     go_on,
                                     pass_over};
  for (const ts::TrainOptions& given : {by_name, by_position}) {
    CHECK(given.steps == 1);
    CHECK(given.batch == 2);
    CHECK(given.learning_rate == 0.5);
    CHECK(given.schedule == ts::Schedule::cosine);
    CHECK(given.warmup_steps == 3);
    CHECK(given.clip == 1.5);
    CHECK(given.router_loss == 2.5);
    CHECK(given.optimizer == ts::OptimizerKind::onebit_adam);
    CHECK(given.adam.weight_decay == 3.5);
    CHECK(given.freeze_step == 4);
    CHECK(!given.shuffle);
    CHECK(given.seed == 5);
    CHECK(given.ranks == 6);
    CHECK(given.threads == 7);
    CHECK(given.zero == 8U);
    CHECK(given.expert_groups == 9);
    CHECK(given.chunk == 10);
    CHECK(given.recompute);
    CHECK(given.save_every == 11);
    CHECK(given.resume);
    CHECK((given.on_step != nullptr));
    CHECK((given.on_progress != nullptr));
    CHECK((given.on_warning != nullptr));
  }
}

TEST_CASE("the small types") {
  static_assert(std::is_same_v<ts::TokenId, std::int32_t>);
  static_assert(std::is_same_v<ts::ProgressCallback, std::function<bool(const ts::Progress&)>>);
  static_assert(std::is_same_v<ts::WarningCallback, std::function<void(std::string_view)>>);

  const ts::Range range{2, 5}, none{.first = 3, .last = 3};
  CHECK((range.first == 2 && range.last == 5 && range.size() == 3 && !range.empty() && none.empty()));
  CHECK((range.contains(2) && !range.contains(5)));

  CHECK((ts::BFloat16(1.007F).bits == 0x3F81 && static_cast<float>(ts::BFloat16(1.5F)) == 1.5F));
  CHECK((ts::Float16(1.0009F).bits == 0x3C01 && static_cast<float>(ts::Float16(1.5F)) == 1.5F));

  const Floats values{0, 1, 2, 3, 4, 5};
  const ts::MatrixView<const float> view{values.data(), 2, 2, 3}, corner = view.block({1, 2}, {1, 2});
  CHECK((view.data == values.data() && view.rows == 2 && view.columns == 2 && view.stride == 3));
  CHECK((view[1].size() == 2 && view[1][0] == 3 && corner.rows == 1 && corner[0][0] == 4));
}

template <class... Errors>
constexpr bool are_errors = (std::derived_from<Errors, ts::Error> && ...);

static_assert(std::derived_from<ts::Error, std::runtime_error>);
static_assert(are_errors<ts::InvalidArgument, ts::FileError, ts::Unsupported, ts::OutOfMemory, ts::CommunicationError,
                         ts::Cancelled>);

}  // namespace release_0_1_0
