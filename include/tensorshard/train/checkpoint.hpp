// Masters and moments between the files, which know whole tensors by name, and the ranks, which own runs of elements.
// Rank 0 alone reads and writes, a piece at a time, so the ranks need not share a disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/output_folder.hpp"
#include "tensorshard/checkpoint/sharded/writer.hpp"
#include "tensorshard/train/origin.hpp"
#include "tensorshard/train/trainer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Some rows of one field of one tensor, all within one piece.
struct Transfer {
  size_t tensor = 0;
  Field field = Field::master;
  size_t piece = 0;
  Range rows{};  ///< Empty to say that the save is complete.
};

enum class Direction : std::uint8_t { to_owners, to_leader };

/// `values` are its rows on rank 0, and empty elsewhere. Of several owners of an element, one is enough to send it.
inline void move_rows(Trainer& trainer, const Transfer& transfer, Direction direction, std::span<float> values) {
  const Layout& layout = trainer.network.layout;
  const Network::Place& tensor = trainer.network.places[transfer.tensor];
  const Piece& piece = layout.pieces[transfer.piece];
  const Group& group = layout.groups[piece.group];
  const size_t rank = trainer.peers.rank(), columns = layout.parameters[tensor.id].columns;
  const Range elements = shifted({0, transfer.rows.size() * columns},
                                 piece.elements.first + (transfer.rows.first - piece.rows.first) * columns);
  const auto share = [&](size_t owner, size_t base) {
    const Range owned = direction == Direction::to_owners ? layout.owned(group, owner, tensor.holders)
                                                          : group.part(owner, tensor.holders);
    const Range common = intersect(owned, elements);
    return common.empty() ? Range{} : Range{common.first - base, common.last - base};
  };
  const auto in_values = [&](size_t peer) { return rank == 0 ? share(peer, elements.first) : Range{}; };
  const auto in_state = [&](size_t peer) { return peer == 0 ? share(rank, layout.owned(group).first) : Range{}; };
  const std::span<float> state = trainer.optimizer.field(transfer.field, group);
  if (direction == Direction::to_owners) return trainer.peers.all_to_all<float>(values, in_values, state, in_state);
  trainer.peers.all_to_all<float>(state, in_state, values, in_values);
}

inline std::uint64_t field_bytes(const Network& network) {
  std::uint64_t bytes = 0;
  for (const Parameter& tensor : network.parameters) bytes += TensorInfo{.shape = tensor.shape}.bytes();
  return bytes;
}

/// The file of one field, with its rows' checksums, and an allowance for its header and its part of the manifest.
inline std::uint64_t field_file_bytes(const Network& network) {
  constexpr size_t listing_bytes = 512;
  std::uint64_t bytes = field_bytes(network);
  for (const Parameter& tensor : network.parameters) {
    bytes += TensorInfo{.shape = tensor.shape}.rows() * sizeof(RowChecksum) + listing_bytes;
  }
  return bytes;
}

/// Collective. `origin` is null but on rank 0, and has been matched.
inline void load(Trainer& trainer, const Origin* origin, const ProgressCallback& on_progress) {
  const Network& network = trainer.network;
  size_t fields = origin != nullptr && origin->has_moments() ? all_fields.size() : 1;
  trainer.peers.broadcast_value(fields);
  Progress progress{"loading", 0, fields * field_bytes(network), origin != nullptr ? origin->file_count() : 0};
  if (origin != nullptr) report(on_progress, progress);
  std::vector<float> values;
  for (const Field field : std::span(all_fields).first(fields)) {
    for (size_t tensor = 0; tensor < network.places.size(); ++tensor) {
      const FlatParameter& parameter = network.layout.parameters[network.places[tensor].id];
      for (const size_t piece : indices(parameter.pieces)) {
        const Range rows = network.layout.pieces[piece].rows;
        if (origin != nullptr) {
          const size_t columns = parameter.columns;
          values.resize(rows.size() * columns);
          trainer.team.split(rows.size(), 1, [&](Range part) {
            origin->read(tensor, field, shifted(part, rows.first),
                         {&values[part.first * columns], part.size(), columns, columns});
          });
          progress.bytes_done += values.size() * sizeof(float);
          report(on_progress, progress);
        }
        move_rows(trainer, {tensor, field, piece, rows}, Direction::to_owners, values);
      }
    }
  }
  trainer.optimizer.publish_masters();
}

/// What the ranks other than 0 do during a save.
inline void serve_save(Trainer& trainer) {
  for (Transfer transfer;;) {
    trainer.peers.broadcast_value(transfer);
    if (transfer.rows.empty()) return;
    move_rows(trainer, transfer, Direction::to_leader, {});
  }
}

/// Rank 0 calls this once a save is in its place, which ends `serve_save` on the others.
inline void finish_save(Trainer& trainer) {
  Transfer end;
  trainer.peers.broadcast_value(end);
}

/// Rank 0's part of a save. `names` are for `network.parameters`. A file for each field holds whole tensors, so nothing
/// in the folder depends on the ranks that wrote it.
inline void lead_save(Trainer& trainer, const std::vector<std::string>& names, std::string details,
                      const OutputFolder& folder, const ProgressCallback& on_progress) {
  const Network& network = trainer.network;
  Manifest manifest{.kind = training_kind, .save_id = new_save_id(), .details = std::move(details)};
  std::map<std::string, Transfer> sources;
  for (const Field field : all_fields) {
    for (size_t tensor = 0; tensor < names.size(); ++tensor) {
      const std::string name = field_name(names[tensor], field);
      const ShardedTensor stored{network.parameters[tensor].shape, Encoding::plain(ScalarType::f32)};
      manifest.tensors[name] = stored;
      manifest.files[concat(role_of(field), ".safetensors")].push_back({name, stored.whole()});
      sources[name] = {tensor, field};
    }
  }

  Progress progress{"saving", 0, encoded_bytes(manifest), manifest.files.size()};
  folder.require_space(progress.bytes_total);
  report(on_progress, progress);
  write_sharded(manifest, folder.path(), [&](const std::string& name, Block block, std::byte* out) {
    const std::span values(reinterpret_cast<float*>(out), block.rows.size() * block.columns.size());
    Transfer transfer = sources[name];
    for (const size_t piece : indices(network.layout.parameters[network.places[transfer.tensor].id].pieces)) {
      transfer.piece = piece;
      transfer.rows = intersect(network.layout.pieces[piece].rows, block.rows);
      if (transfer.rows.empty()) continue;
      trainer.peers.broadcast_value(transfer);
      move_rows(trainer, transfer, Direction::to_leader,
                values.subspan((transfer.rows.first - block.rows.first) * block.columns.size()));
    }
    if (!trainer.team.kernels.rows.all_finite(values)) {
      fail<Error>(name, " is not finite, so it was not saved and any earlier checkpoint is unchanged: lower the rate");
    }
    progress.bytes_done += values.size_bytes();
    report(on_progress, progress);
  });
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
