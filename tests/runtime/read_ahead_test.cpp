#include "tensorshard/runtime/offload/read_ahead.hpp"

#include <doctest/doctest.h>

#include "support/draws.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

TEST_CASE("a transfer that is not aligned enough for direct I/O goes through the page cache") {
  namespace td = tensorshard::detail;
  const support::ScratchFolder folder;
  const td::Buffer block(td::disk_block_bytes), copy(td::disk_block_bytes);
  const std::span written(block.data(), block.size());
  for (size_t at = 0; at < written.size(); ++at) written[at] = static_cast<std::byte>(at % 251);
  const td::ScratchFile file(folder.path(), 2 * block.size());
  SUBCASE("reading") {
    file.write(0, written);
    file.read(3, {copy.data(), 100});
  }
  SUBCASE("writing") {
    file.write(0, written.subspan(3, 100));
    file.read(0, {copy.data(), copy.size()});
  }
  CHECK(std::ranges::equal(std::span(copy.data(), 100), written.subspan(3, 100)));
}

TEST_CASE("reading ahead gives the chunk that is asked for, whatever was expected") {
  namespace td = tensorshard::detail;
  constexpr size_t count = 20, bytes = td::disk_block_bytes;
  const support::ScratchFolder folder;
  const td::ScratchFile file(folder.path(), count * bytes);
  const td::Buffer block(bytes);
  std::vector<td::Chunk> chunks;
  for (size_t index = 0; index <= count; ++index) {  // The last lies past the end of the file.
    chunks.push_back({.panels = {0, 1}, .panel_bytes = bytes, .offset = index * bytes});
    std::fill_n(block.data(), bytes, static_cast<std::byte>(index));
    if (index < count) file.write(index * bytes, {block.data(), bytes});
  }

  td::ReadAhead reader(file, chunks, bytes);
  support::Draws draws(1);
  size_t wrong = 0;
  for (size_t turn = 0, index = 0; turn < 2000; ++turn) {
    if (draws.count(0, 30) == 0) reader.expect(std::array{draws.count(0, 9), draws.count(10, 19)}, td::no_chunk);
    index = draws.count(0, 9) == 0 ? draws.count(0, count - 1) : (index + 1) % count;
    const std::byte* taken = reader.take(index);
    wrong += bytes - static_cast<size_t>(std::count(taken, taken + bytes, static_cast<std::byte>(index)));
  }
  CHECK(wrong == 0);
  support::check_fails<tensorshard::FileError>([&] { reader.take(count); }, {"scratch file"});
}
