// Reading and comparing whole tensors, and damaging copies of fixtures.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "tensorshard/checkpoint/open.hpp"

namespace checkpoint_support {

namespace fs = std::filesystem;
namespace ts = tensorshard;
using support::check_fails;
using support::ScratchFolder;
using ts::detail::Block;
using ts::detail::Checkpoint;

inline ts::detail::TensorTable safetensors_at(const fs::path& path) {
  return {ts::detail::read_safetensors(path).tensors, 1};
}

/// Reads into rows with a gap between them, which must stay as it was.
inline std::vector<float> values_of(const Checkpoint& checkpoint, const std::string& name, Block slice,
                                    size_t gap = 0) {
  constexpr float untouched = -12345.0F;
  const size_t columns = slice.columns.size();
  std::vector<float> padded(slice.rows.size() * (columns + gap), untouched);
  checkpoint.read(name, slice, {padded.data(), slice.rows.size(), columns, columns + gap});
  std::vector<float> values;
  size_t overwritten = 0;
  for (size_t i = 0; i < padded.size(); ++i) {
    if (i % (columns + gap) < columns) {
      values.push_back(padded[i]);
    } else if (padded[i] != untouched) {
      ++overwritten;
    }
  }
  CHECK(overwritten == 0);
  return values;
}

inline std::vector<float> values_of(const Checkpoint& checkpoint, const std::string& name) {
  const auto& info = checkpoint.info(name);
  return values_of(checkpoint, name, {{0, info.rows()}, {0, info.columns()}});
}

inline std::vector<std::byte> bytes_of(const Checkpoint& checkpoint, const std::string& name) {
  std::vector<std::byte> bytes(checkpoint.info(name).bytes());
  checkpoint.read_stored(name, {0, checkpoint.info(name).rows()}, bytes.data());
  return bytes;
}

/// The same shape and values, whole and in an inner slice.
inline void check_same_tensor(const Checkpoint& got, const Checkpoint& expected, const std::string& name) {
  INFO("tensor ", name);
  const auto& info = expected.info(name);
  REQUIRE(got.info(name).shape == info.shape);
  CHECK(values_of(got, name) == values_of(expected, name));
  const auto inner = [](size_t extent) { return ts::Range{extent / 3, extent - extent / 4}; };
  const Block slice{inner(info.rows()), inner(info.columns())};
  CHECK(values_of(got, name, slice, 3) == values_of(expected, name, slice));
}

inline void check_same_model(const Checkpoint& got, const Checkpoint& expected) {
  REQUIRE(!expected.tensors().empty());
  for (const auto& [name, info] : got.tensors()) CHECK_MESSAGE(expected.tensors().contains(name), "extra: ", name);
  for (const auto& [name, info] : expected.tensors()) check_same_tensor(got, expected, name);
}

inline fs::path deepspeed_sample(const std::string& name) { return support::data_folder() / "deepspeed" / name; }

/// A sample that a test may damage.
struct SampleCopy : ScratchFolder {
  explicit SampleCopy(const std::string& name) {
    fs::copy(deepspeed_sample(name), path(), fs::copy_options::recursive);
  }
};

inline const std::string lfs_pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 269060552\n";

}  // namespace checkpoint_support
