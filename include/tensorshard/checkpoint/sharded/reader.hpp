// Reading a sharded folder in any slices, whichever it was saved in. Every row that is read is verified.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/listed_file.hpp"
#include "tensorshard/checkpoint/packed/packed_tensor.hpp"
#include "tensorshard/checkpoint/safetensors.hpp"
#include "tensorshard/checkpoint/sharded/manifest.hpp"
#include "tensorshard/core/function_ref.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A file may be absent as long as nobody needs it, so a host may hold only the files of its own ranks.
class ShardedCheckpoint final : public Checkpoint {
 public:
  /// A run may replace the folder at any time. Files stay open, so all that is read is from one save.
  [[gnu::cold]] explicit ShardedCheckpoint(const std::filesystem::path& folder)
      : path_(folder / manifest_name), json_(open_manifest(folder)) {
    while (!open_save()) {
    }
    for (const auto& entry : infos_) {
      if (has(companion_name(entry.first, order_role))) read_order(entry.first);
    }
  }

  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] Config details() const { return json_.child("details"); }
  [[nodiscard]] const Tensors& tensors() const override { return infos_; }
  [[nodiscard]] size_t file_count() const override { return manifest_.files.size(); }
  [[nodiscard]] bool has(std::string_view name) const override { return manifest_.tensors.contains(name); }
  [[nodiscard]] std::string saved_dtype() const override { return details().get<std::string>("dtype", "f32"); }

  [[nodiscard]] Packing packing(std::string_view name) const override {
    const ShardedTensor& stored = tensor(name);
    Packing packing{stored.encoding.name, stored.encoding.quantized(), stored.transposed, /*cuts_columns=*/true};
    if (const auto found = orders_.find(name); found != orders_.end()) packing.order = found->second;
    return packing;
  }

  [[nodiscard]] const ShardedTensor& tensor(std::string_view name) const {
    if (!has(name)) fail<FileError>(path_, " lists no tensor ", name);
    return manifest_.tensors.find(name)->second;
  }

  void require(std::string_view name, Block block) const override {
    cover(name, block, [](const Piece&, Block) {});
  }
  void require_all() const {
    for (const auto& [name, tensor] : manifest_.tensors) require(name, tensor.whole());
  }

  /// The columns start on the border of a cell.
  void read_encoded(std::string_view name, Block block, std::byte* out) const override {
    const Encoding& encoding = tensor(name).encoding;
    const size_t pitch = encoding.bytes(block.columns.size());
    std::vector<std::byte> whole_rows;
    cover(name, block, [&](const Piece& piece, Block part) {
      std::byte* corner =
          out + (part.rows.first - block.rows.first) * pitch + encoding.bytes(part.columns.first - block.columns.first);
      if (piece.block.columns == block.columns && part.columns == block.columns) {
        return read_verified(name, piece, part.rows, corner);
      }
      whole_rows.resize(part.rows.size() * piece.row_bytes);
      read_verified(name, piece, part.rows, whole_rows.data());
      const size_t skipped = encoding.bytes(part.columns.first - piece.block.columns.first);
      for (size_t row = 0; row < part.rows.size(); ++row) {
        std::memcpy(corner + row * pitch, &whole_rows[row * piece.row_bytes + skipped],
                    encoding.bytes(part.columns.size()));
      }
    });
  }

  void read_decoded(std::string_view name, Block block, MatrixView<float> out) const override {
    const ShardedTensor& stored = tensor(name);
    require_form(name, contains(stored.whole(), block));
    if (const std::optional<PackedLayout>& layout = stored.encoding.packed) {
      return decode_packed(*layout, stored.whole().columns.last, packing(name).order, block, out,
                           [&](Block cells, std::byte* rows) { read_encoded(name, cells, rows); });
    }
    const size_t cell = stored.encoding.cell_columns;
    const Range cells =
        intersect({round_down(block.columns.first, cell), round_up(block.columns.last, cell)}, stored.whole().columns);
    const size_t pitch = stored.encoding.bytes(cells.size());
    std::vector<std::byte> rows(block.rows.size() * pitch);
    std::vector<float> decoded(cells.size());
    read_encoded(name, {block.rows, cells}, rows.data());
    for (size_t row = 0; row < out.rows; ++row) {
      stored.encoding.decode(rows.data() + row * pitch, decoded);
      std::copy_n(decoded.data() + (block.columns.first - cells.first), out.columns, out[row].begin());
    }
  }

  [[nodiscard]] std::vector<std::uint32_t> outlier_columns_of(std::string_view head) const override {
    const std::string name = companion_name(head, outlier_columns_role);
    if (!has(name)) return {};
    const std::string values = companion_name(head, outliers_role);
    const std::vector<size_t> shape{tensor(name).whole().rows.last};
    const Block whole = tensor(head).whole();
    require_form(name, is_plain(name, ScalarType::u32, shape) && shape[0] <= whole.columns.last);
    require_form(values, is_plain(values, ScalarType::f16, {whole.rows.last, shape[0]}));
    require(name, tensor(name).whole());  // So its size is that of real bytes.
    std::vector<std::uint32_t> columns(shape[0]);
    read_encoded(name, tensor(name).whole(), reinterpret_cast<std::byte*>(columns.data()));
    for (const size_t column : columns) require_form(name, whole.columns.contains(column));
    return columns;
  }

  void read(std::string_view name, Block slice, MatrixView<float> out) const override {
    if (tensor(name).transposed) {
      std::vector<float> values(out.rows * out.columns);
      const MatrixView<float> view{values.data(), out.columns, out.rows, out.rows};
      read_decoded(name, {slice.columns, slice.rows}, view);
      return transpose(view, out);
    }
    read_decoded(name, slice, out);
    if (tensor(name).encoding.decode_group != nullptr) restore_outliers(name, slice, out);
  }

  void read_stored(std::string_view name, Range rows, std::byte* out) const override {
    const ShardedTensor& stored = tensor(name);
    if (stored.transposed || stored.encoding.quantized()) return Checkpoint::read_stored(name, rows, out);
    read_encoded(name, {rows, stored.whole().columns}, out);
  }

 private:
  struct Piece {
    Block block;
    size_t row_bytes = 0;
    std::uint64_t seed = 0;
    const std::filesystem::path* file = nullptr;
    TensorPointer rows;  ///< Null if the file is absent.
    TensorPointer checksums;
  };

  /// False if another save has taken the place of the one that `json_` described.
  [[gnu::cold]] bool open_save() {
    manifest_ = read_manifest(json_);
    infos_.clear();
    pieces_.clear();
    files_.clear();
    for (const auto& [name, tensor] : manifest_.tensors) {
      if (!is_companion(name)) infos_[name] = {tensor.encoding.type, tensor.shape, path_};
      pieces_[name];
    }
    bool all_present = true;
    try {
      for (const auto& [file, slices] : manifest_.files) {
        all_present &= add_file(files_.emplace_back(listed_file(path_, file)), slices);
      }
    } catch (const FileError&) {
      if (follow_new_save()) return false;
      throw;
    }
    return all_present || !follow_new_save();
  }

  [[gnu::cold]] bool follow_new_save() {
    json_ = open_manifest(path_.parent_path());
    return json_.get<std::string>("save_id") != manifest_.save_id;
  }

  /// Returns whether it is present.
  [[gnu::cold]] bool add_file(const std::filesystem::path& path, const std::vector<Slice>& slices) {
    const bool present = is_present(path);
    SafetensorsFile file = present ? read_safetensors(path) : SafetensorsFile{};
    if (present && file.metadata["save_id"] != manifest_.save_id) {
      fail<FileError>(path, " is from another save (\"", file.metadata["save_id"], "\") than ", path_, " (\"",
                      manifest_.save_id, "\"): copy all files from one");
    }
    const auto find = [&](const std::string& key, size_t rows, size_t row_bytes) {
      const TensorPointer& found = file.tensors[key];
      if (present && (!found || found->info().rows() != rows || found->info().bytes() != rows * row_bytes)) {
        fail<FileError>(path, " lacks the slice ", key, " as ", path_, " lists it: was it damaged or renamed?");
      }
      return found;
    };
    for (const Slice& slice : slices) {
      const size_t rows = slice.block.rows.size();
      const size_t row_bytes = tensor(slice.tensor).encoding.bytes(slice.block.columns.size());
      std::vector<Piece>& pieces = pieces_[slice.tensor];
      pieces.push_back({slice.block, row_bytes, slice.seed(manifest_.save_id), &path,
                        find(slice.key(), rows, row_bytes), find(slice.checksums_key(), rows, sizeof(RowChecksum))});
      require_at_most(pieces.size(), max_slices_of_tensor, path_, "slices of one tensor");
    }
    return present;
  }

  [[gnu::cold]] void read_order(const std::string& matrix) {
    const std::string name = companion_name(matrix, order_role);
    const size_t depth = tensor(matrix).whole().columns.last;
    require_form(name, is_plain(name, ScalarType::u32, {depth}) && tensor(matrix).encoding.packed);
    require(name, tensor(name).whole());  // So its size is that of real bytes.
    std::vector<std::uint32_t>& order = orders_[matrix] = std::vector<std::uint32_t>(depth);
    read_encoded(name, tensor(name).whole(), reinterpret_cast<std::byte*>(order.data()));
    std::vector<bool> seen(depth);
    for (const size_t column : order) {
      require_form(name, column < depth && !seen[column]);
      seen[column] = true;
    }
  }

  void require_form(std::string_view name, bool sound) const {
    if (!sound) fail<FileError>(path_, ": tensor ", name, " does not fit the tensor that it belongs to");
  }

  [[nodiscard]] bool is_plain(std::string_view name, ScalarType type, const std::vector<size_t>& shape) const {
    const ShardedTensor& stored = tensor(name);
    return stored.encoding.name == Encoding::plain(type).name && stored.shape == shape && !stored.transposed;
  }

  [[nodiscard]] const Piece& piece_at(std::string_view name, size_t row, size_t column) const {
    const Piece* absent = nullptr;
    for (const Piece& piece : pieces_.find(name)->second) {
      if (!piece.block.rows.contains(row) || !piece.block.columns.contains(column)) continue;
      if (piece.rows) return piece;
      absent = &piece;
    }
    if (absent == nullptr) fail<FileError>(path_, " lists no slice with row ", row, " of tensor ", name);
    fail<FileError>(*absent->file, " is missing, and tensor ", name, " is needed from it: copy it here");
  }

  /// Visits parts of pieces that together hold `block`.
  void cover(std::string_view name, Block block, FunctionRef<void(const Piece&, Block part)> visit) const {
    if (!contains(tensor(name).whole(), block)) fail<InvalidArgument>("a slice is outside tensor ", name);
    size_t parts = 0;  // Slices that are staggered would cut each other into far more parts than there are slices.
    for (Range rows = block.rows; !rows.empty(); rows = {rows.last, block.rows.last}) {
      for (Range columns = block.columns; !columns.empty(); columns = {columns.last, block.columns.last}) {
        require_at_most(++parts, max_slices_of_tensor, path_, "slices of one tensor");
        const Piece& piece = piece_at(name, rows.first, columns.first);
        rows = intersect(rows, piece.block.rows);
        columns = intersect(columns, piece.block.columns);
        visit(piece, {rows, columns});
      }
    }
  }

  static void read_verified(std::string_view name, const Piece& piece, Range rows, std::byte* out) {
    const auto read_rows = [&](const Tensor& stored, void* to) {
      const size_t columns = stored.info().columns();
      stored.read({{rows.first - piece.block.rows.first, rows.last - piece.block.rows.first}, {0, columns}},
                  {static_cast<std::byte*>(to), columns, true});
    };
    std::vector<RowChecksum> checksums(rows.size());
    read_rows(*piece.checksums, checksums.data());
    read_rows(*piece.rows, out);
    for (size_t row = rows.first; row < rows.last; ++row, out += piece.row_bytes) {
      if (row_checksum(piece.seed, row, {out, piece.row_bytes}) == checksums[row - rows.first]) continue;
      fail<FileError>(*piece.file, " is damaged: row ", row, " of tensor ", name,
                      " does not match its checksum; copy the file again");
    }
  }

  void restore_outliers(std::string_view head, Block slice, MatrixView<float> out) const {
    const std::vector<std::uint32_t> columns = outlier_columns_of(head);
    if (columns.empty()) return;
    std::vector<float> values(out.rows * columns.size());
    const MatrixView<float> kept{values.data(), out.rows, columns.size(), columns.size()};
    read_decoded(companion_name(head, outliers_role), {slice.rows, {0, columns.size()}}, kept);
    for (size_t index = 0; index < columns.size(); ++index) {
      if (!slice.columns.contains(columns[index])) continue;
      for (size_t row = 0; row < out.rows; ++row) out[row][columns[index] - slice.columns.first] = kept[row][index];
    }
  }

  std::filesystem::path path_;
  Config json_;
  Manifest manifest_;
  Tensors infos_;
  std::deque<std::filesystem::path> files_;
  std::map<std::string, std::vector<Piece>, std::less<>> pieces_;
  std::map<std::string, std::vector<std::uint32_t>, std::less<>> orders_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
