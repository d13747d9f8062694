// Masters and moments between the files, which know whole tensors by name, and the ranks, which own runs of elements.
// Rank 0 alone reads and writes, a piece at a time, so the ranks need not share a disk.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/sharded/writer.hpp"
#include "tensorshard/train/saves/origin.hpp"
#include "tensorshard/train/trainer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Some rows of one field of one tensor, all within one piece.
struct Transfer {
  size_t tensor = 0;
  Field field = Field::master;
  size_t piece = 0;
  Range rows{};         ///< Empty to say that the save is complete.
  bool shaped = false;  ///< The values that compression makes of the masters, whole, which rank 0 then has itself.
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
  for (const ParameterId id : network.learnt) bytes += TensorInfo{.shape = network.parameters[id].shape}.bytes();
  return bytes;
}

/// The file of one field, with its rows' checksums, and an allowance for its header and its part of the manifest.
inline std::uint64_t field_file_bytes(const Network& network) {
  constexpr size_t listing_bytes = 512;
  std::uint64_t bytes = field_bytes(network);
  for (const ParameterId id : network.learnt)
    bytes += network.parameters[id].rows() * sizeof(RowChecksum) + listing_bytes;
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
    for (const ParameterId tensor : network.learnt) {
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
    transfer.shaped ? trainer.weights.hold({transfer.tensor}) : move_rows(trainer, transfer, Direction::to_leader, {});
  }
}

/// Rank 0 calls this once a save is in its place, which ends `serve_save` on the others.
inline void finish_save(Trainer& trainer) {
  Transfer end;
  trainer.peers.broadcast_value(end);
}

/// Rank 0's part of reading whole rows.
inline void fetch_rows(Trainer& trainer, Transfer transfer, Range rows, std::span<float> values) {
  const Layout& layout = trainer.network.layout;
  const size_t columns = values.size() / rows.size();
  if (transfer.shaped) {
    transfer.rows = rows;
    trainer.peers.broadcast_value(transfer);
    trainer.weights.hold({transfer.tensor});
    std::copy_n(trainer.weights.views[transfer.tensor].floats() + rows.first * columns, values.size(), values.begin());
    return;
  }
  for (const size_t piece : indices(layout.parameters[trainer.network.places[transfer.tensor].id].pieces)) {
    transfer.piece = piece;
    transfer.rows = intersect(layout.pieces[piece].rows, rows);
    if (transfer.rows.empty()) continue;
    trainer.peers.broadcast_value(transfer);
    move_rows(trainer, transfer, Direction::to_leader, values.subspan((transfer.rows.first - rows.first) * columns));
  }
}

/// Rank 0's part of a save. `names` are for `network.parameters`. A file for each field holds whole tensors, so nothing
/// in the folder depends on the ranks that wrote it. A tensor under its own name is what the model computes with.
inline void lead_save(Trainer& trainer, const std::vector<std::string>& names, Manifest manifest,
                      const std::filesystem::path& folder, const ProgressCallback& on_progress) {
  const Network& network = trainer.network;
  std::map<std::string, Transfer> sources;
  const auto add = [&](const std::string& name, std::string_view role, const Transfer& source) {
    const ShardedTensor stored{network.parameters[source.tensor].shape, Encoding::plain(ScalarType::f32)};
    manifest.tensors[name] = stored;
    manifest.files[concat(role, ".safetensors")].push_back({name, stored.whole()});
    sources[name] = source;
  };
  for (const ParameterId id : network.learnt) {
    const bool shaped = trainer.compressor && trainer.compressor->changes_saved(id);
    if (shaped) add(companion_name(names[id], master_role), master_role, {id});
    for (const Field field : all_fields)
      add(field_name(names[id], field), role_of(field),
          {.tensor = id, .field = field, .shaped = shaped && field == Field::master});
  }

  Progress progress{"saving", 0, encoded_bytes(manifest), manifest.files.size()};
  report(on_progress, progress);
  write_sharded(manifest, folder, [&](const std::string& name, Block block, std::byte* out) {
    const std::span values(reinterpret_cast<float*>(out), block.rows.size() * block.columns.size());
    fetch_rows(trainer, sources[name], block.rows, values);
    if (!trainer.team.kernels.rows.all_finite(values)) {
      fail<Error>(name, " is not finite, so it was not saved and any earlier checkpoint is unchanged: lower the rate");
    }
    progress.bytes_done += values.size_bytes();
    report(on_progress, progress);
  });
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training
