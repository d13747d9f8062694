// All that one rank keeps for its device: the counterpart of its `Team`.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "tensorshard/device/cache.hpp"
#include "tensorshard/device/pass_tables.hpp"
#include "tensorshard/device/transfers.hpp"
#include "tensorshard/device/weights.hpp"
#include "tensorshard/device/workspace.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

struct DeviceTeam {
  /// Compiles only the kernels that the model needs.
  [[gnu::cold]] DeviceTeam(const ModelPlan& plan, size_t rank, const DeviceInfo& device, const WarningCallback& warn)
      : queue(device, warn),
        weights(plan, rank, &queue),
        cache(plan, rank),
        tables(plan, queue),
        encoder_transfers(plan_transfers(plan.encoder, plan, rank)),
        decoder_transfers(plan_transfers(plan.decoder, plan, rank)),
        rows(queue),
        attention(queue, cache.format) {
    for_device_steps(plan, [&](const Step& step) {
      if (is_step_of<op::Experts>(step) && !routing) routing = std::make_unique<DeviceRouting>(queue);
    });
    for (const DeviceMatrix& matrix : weights.matrices) {
      if (matrix.format == nullptr) continue;
      std::unique_ptr<DeviceProducts>& kernels = products_[index_of(matrix)];
      if (!kernels) kernels = std::make_unique<DeviceProducts>(queue, *matrix.format);
    }
  }

  [[nodiscard]] const DeviceProducts& products(const DeviceMatrix& matrix) const {
    return *products_[index_of(matrix)];
  }

  Queue queue;
  DeviceWeights weights;
  DeviceCache cache;
  DeviceWorkspace space;
  PassTables tables;
  std::vector<StepTransfers> encoder_transfers, decoder_transfers;
  DeviceRows rows;
  DeviceAttention attention;
  std::unique_ptr<DeviceRouting> routing;

 private:
  static size_t index_of(const DeviceMatrix& matrix) {
    return static_cast<size_t>(matrix.format - panel_formats.data());
  }

  std::array<std::unique_ptr<DeviceProducts>, panel_formats.size()> products_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
