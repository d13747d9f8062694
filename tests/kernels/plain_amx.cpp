#include "kernels/plain_amx.hpp"

#include <array>
#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace kernels_test {
namespace {

struct TileRegister {
  std::size_t rows = 0;
  std::size_t row_bytes = 0;
  std::array<std::array<std::int8_t, 64>, 16> data{};
};

struct TileState {
  bool configured = false;
  std::array<TileRegister, 8> tiles{};
};

thread_local TileState tile_state;

void fault_unless(bool allowed, const char* fault) {
  if (!allowed) throw std::logic_error(fault);
}

TileRegister& usable_tile(std::size_t number) {
  fault_unless(PlainAmx::machine.permitted, "tile data is used without Linux's permission");
  fault_unless(tile_state.configured, "this thread has no tile configuration");
  fault_unless(number < tile_state.tiles.size() && tile_state.tiles[number].rows > 0, "a tile is not configured");
  fault_unless(tile_state.tiles[number].row_bytes % 4 == 0, "a tile's rows are not whole words");
  return tile_state.tiles[number];
}

}  // namespace

PlainAmx::Machine PlainAmx::machine;

bool PlainAmx::configured() { return tile_state.configured; }

void PlainAmx::configure(const void* config) {
  fault_unless(machine.has_amx, "this CPU has no AMX");
  const auto* bytes = static_cast<const std::uint8_t*>(config);
  fault_unless(bytes[0] <= 1, "there is no such palette");
  fault_unless(machine.has_amx, "this CPU has no AMX");
  release();
  if (bytes[0] == 0) return;
  fault_unless(bytes[1] == 0, "the first load would skip rows");
  for (std::size_t i = 2; i < 64; ++i) {
    fault_unless(bytes[i] == 0 || (i >= 16 && i < 32) || (i >= 48 && i < 56), "a reserved byte is set");
  }
  for (std::size_t number = 0; number < tile_state.tiles.size(); ++number) {
    TileRegister& tile = tile_state.tiles[number];
    tile.row_bytes = bytes[16 + 2 * number] + std::size_t{256} * bytes[17 + 2 * number];
    tile.rows = bytes[48 + number];
    fault_unless(tile.row_bytes <= 64 && tile.rows <= 16, "a tile is too large");
    fault_unless((tile.row_bytes == 0) == (tile.rows == 0), "a tile is empty in only one direction");
  }
  tile_state.configured = true;
}

void PlainAmx::release() { tile_state = {}; }

void PlainAmx::tilezero(std::size_t tile) { usable_tile(tile).data = {}; }

void PlainAmx::tileloadd(std::size_t tile, const void* from, std::size_t stride) {
  TileRegister& own = usable_tile(tile);
  for (std::size_t row = 0; row < own.rows; ++row) {
    std::memcpy(own.data[row].data(), static_cast<const char*>(from) + row * stride, own.row_bytes);
  }
}

void PlainAmx::tilestored(std::size_t tile, void* to, std::size_t stride) {
  const TileRegister& own = usable_tile(tile);
  for (std::size_t row = 0; row < own.rows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * stride, own.data[row].data(), own.row_bytes);
  }
}

void PlainAmx::tdpbssd(std::size_t sums, std::size_t left, std::size_t right) {
  fault_unless(sums != left && sums != right && left != right, "a product names one tile twice");
  TileRegister& c = usable_tile(sums);
  const TileRegister &a = usable_tile(left), &b = usable_tile(right);
  fault_unless(c.rows == a.rows && c.row_bytes == b.row_bytes && a.row_bytes == 4 * b.rows,
               "the shapes of a product do not fit");
  for (std::size_t m = 0; m < c.rows; ++m) {
    for (std::size_t n = 0; n < c.row_bytes; n += 4) {
      std::uint32_t sum = 0;
      std::memcpy(&sum, &c.data[m][n], sizeof(sum));
      for (std::size_t k = 0; k < a.row_bytes; ++k) sum += a.data[m][k] * b.data[k / 4][n + k % 4];
      std::memcpy(&c.data[m][n], &sum, sizeof(sum));
    }
  }
  if (++machine.products == machine.wrong_product) c.data[c.rows - 1][c.row_bytes - 4] ^= 1;
}

}  // namespace kernels_test
