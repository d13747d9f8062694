// Files that are damaged, inconsistent, beyond the limits, or no models.
#include "gguf/helpers.hpp"
#include "tensorshard/checkpoint/open.hpp"

namespace gguf_test {

template <class Kind = ts::FileError>
void check_refused(const std::string& bytes, std::string_view cause) {
  const Written file(bytes);
  support::check_fails<Kind>([&] { ts::detail::open_checkpoint(file.path, ts::detail::config_at(file.path)); },
                             {"m.gguf", cause});
}

template <class Kind = ts::FileError>
void check_refused(const Builder& file, std::string_view cause) {
  check_refused<Kind>(file.bytes(), cause);
}

TEST_CASE("a file that is cut anywhere says so") {
  const std::string whole = Builder().with("list", texts({"a", "b"})).bytes();
  CHECK(ts::detail::open_checkpoint(Written(whole).path)->tensors().size() == 2);
  for (size_t length = 0; length < whole.size(); length += length < whole.size() - 512 ? 1 : 73)
    check_refused(whole.substr(0, length), "is cut short");
}

TEST_CASE("other formats, versions and byte orders") {
  check_refused("<!DOCTYPE html>", "is not a GGUF file");
  check_refused<ts::Unsupported>(Builder{.version = 1}, "version 1");
  check_refused<ts::Unsupported>(Builder{.version = 4}, "version 4");
  check_refused<ts::Unsupported>(Builder{.version = 3U << 24U}, "big-endian");
}

TEST_CASE("counts are checked before anything is allocated for them") {
  const std::string start = "GGUF" + raw(3);
  constexpr std::uint64_t huge = std::uint64_t{1} << 62U, none = 0;
  check_refused(start + raw(huge) + raw(none), "limit of 1048576 tensors");
  check_refused(start + raw(none) + raw(huge), "limit of 65536 keys");
  check_refused(Builder().with(std::string(513, 'k'), count(1)), "limit of 512 bytes");
  check_refused(Builder().with("k", list(0, huge, "")), "limit of 4194304 items in \"k\"");
  check_refused(Builder().with("k", raw(8) + raw(~none)), "cut short");
  check_refused(Builder().with("split.count", count(513)), "limit of 512 parts");

  const Written sparse(start + raw(none) + raw(none + 1) + sized("k") + raw(8) + raw(none + (1U << 28U)));
  fs::resize_file(sparse.path, 1U << 29U);
  support::check_fails<ts::FileError>([&] { open(sparse.path); }, {"limit of 268435456 bytes in its header"});
}

TEST_CASE("keys that are malformed") {
  Builder twice;
  twice.keys.emplace("llama.block_count", count(2));
  check_refused(twice, "\"llama.block_count\" twice");
  check_refused(Builder().with("k", raw(13)), "unknown type 13");
  check_refused<ts::Unsupported>(Builder().with("k", list(9, 0, "")), "list of lists");
  check_refused(Builder().with("general.alignment", count(24)), "no power of two");
  check_refused(Builder().with("llama.attention.head_count", list(4, 1, raw(2))), "llama.attention.head_count");
  check_refused(Builder().with("llama.attention.head_count", count(0)), "llama.attention.head_count");
  check_refused(Builder().with("llama.rope.freq_base", number(NAN)), "should be a number");
  check_refused(Builder().with("llama.rope.scaling.type", string_value("longrope")), "rope_factors_short.weight");
  check_refused<ts::Unsupported>(Builder().with("llama.rope.scaling.type", string_value("other")), "\"other\"");
  check_refused<ts::Unsupported>(Builder().with("llama.attention.value_length", count(8)), "as long as keys");
  check_refused(Builder().with("tokenizer.ggml.tokens", texts({"a"})), "1 tokens, but an embedding for 3");
}

TEST_CASE("tensors that do not fit their file or their model") {
  const Builder llama;
  check_refused(llama.with({"t", {32}, 0, 352}), "overlaps");
  check_refused(llama.with({"t", {8}, 0, 388}), "not aligned to 32");
  check_refused(llama.with({"t", {8}, 0, ~std::uint64_t{31}}), "cut short");
  check_refused(llama.with({"t", {1U << 30U, 1U << 30U, 16}, 0, 384}), "impossible shape");
  check_refused(llama.with({"t", {0}, 0, 384}), "impossible shape");
  check_refused(llama.with({"t", {1, 1, 1, 1, 1}, 0, 384}), "5 axes");
  check_refused(llama.with({"t", {16, 2}, 8, 384}), "Q8_0 has blocks of 32");
  check_refused(llama.with({"token_embd.weight", {32}, 0, 384}), "twice");
  check_refused(llama.with({"model.embed_tokens.weight", {32}, 0, 384}), "both stand for");
  check_refused(llama.with({"blk.0.attn_q.weight", {2, 15}, 0, 384}), "does not fit heads of 16");
  check_refused(llama.with({"blk.0.attn_qkv.weight", {1, 32}, 0, 384}), "does not fit the heads");
  check_refused(llama.with({"blk.0.ffn_up_exps.weight", {4, 4}, 0, 384}), "no stack of experts");
  check_refused<ts::Unsupported>(llama.with({"t", {256, 1}, 16, 384}), "IQ2_XXS");
  support::check_fails<ts::FileError>([&] { open(Written(llama.bytes()).path); }, {"q_proj.weight is missing"});
}

TEST_CASE("sizes that do not fit the layers or the tensors that are rearranged") {
  const auto changed = [](const char* name, const std::string& key, const std::string& value) {
    return with_key(support::read_file(sample(name)), key, value) + std::string(32, 0);  // The weights may move.
  };
  const std::string kv_heads = "lfm2.attention.head_count_kv";
  check_refused(changed("lfm2", kv_heads, list(4, 1, raw(1))), "a whole number for each block");
  check_refused(changed("lfm2", kv_heads, list(5, 2, raw(-1) + raw(1))), "a whole number for each block");
  check_refused<ts::Unsupported>(changed("lfm2", kv_heads, list(4, 2, raw(2) + raw(1))), "must agree");
  check_refused<ts::Unsupported>(changed("glm4moe", "glm4moe.nextn_predict_layers", count(3)), "leaves no layer");
  check_refused<ts::Unsupported>(changed("deepseek2-v3", "deepseek2.expert_gating_func", count(4)), "gating_func");
  check_refused<ts::Unsupported>(changed("qwen35", "qwen35.ssm.group_count", count(4)), "must divide");
  check_refused(changed("qwen35", "qwen35.ssm.state_size", count(5)), "in_proj_qkv.weight has 34 rows, not 38");
  check_refused(changed("qwen3next-older", "qwen3next.ssm.state_size", count(5)), "in_proj_qkvz.weight has 52 rows");
}

TEST_CASE("other architectures, adapters and projectors are refused by name") {
  check_refused<ts::Unsupported>(Builder().with("general.architecture", string_value("mamba")), "\"mamba\"");
  check_refused<ts::Unsupported>(Builder().with("general.type", string_value("adapter")), "GGUF adapter");
  check_refused<ts::Unsupported>(Builder().with("general.architecture", string_value("clip")), "projector");
  check_refused<ts::Unsupported>(Builder().with("general.type", string_value("imatrix")), "imatrix");
}

TEST_CASE("parts that are missing, renamed, mixed, or not the first") {
  const support::ScratchFolder folder;
  const auto part = [&](int number) { return folder / ts::detail::concat("m-0000", number, "-of-00002.gguf"); };
  const auto write = [&](int number, std::uint32_t stated, std::uint32_t total, const std::string& tensor) {
    Builder file = Builder().with("split.no", count(stated)).with("split.count", count(2));
    file.tensors = {{tensor, {32, 3}}};
    support::write_file(part(number), file.with("split.tensors.count", count(total)).bytes());
  };
  const auto check = [](const fs::path& path, std::string_view cause) {
    support::check_fails<ts::FileError>([&] { ts::detail::open_checkpoint(path); }, {cause});
  };
  write(2, 1, 2, "b");
  check(folder.path(), "m-00001-of-00002.gguf: No such file");
  write(1, 0, 2, "a");
  CHECK(ts::detail::open_checkpoint(part(1))->file_count() == 2);
  check(part(2), "name the first, " + part(1).string());
  write(2, 0, 2, "b");
  check(part(1), "is not part 2 of");
  write(2, 1, 3, "b");
  check(part(1), "is not part 2 of");
  write(2, 1, 2, "a");
  check(part(1), "tensor a is in both");
  write(1, 0, 3, "a");
  write(2, 1, 3, "b");
  check(part(1), "have 2 tensors, not 3");
  fs::remove(part(2));
  check(part(1), "m-00002-of-00002.gguf is missing");
  fs::rename(part(1), folder / "m.gguf");
  check(folder / "m.gguf", "must end in -00001-of-00002.gguf");
}

}  // namespace gguf_test
