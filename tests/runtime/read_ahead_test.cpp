#include "tensorshard/runtime/offload/read_ahead.hpp"

#include <doctest/doctest.h>

#include "support/draws.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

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
