// The cache reserves addresses for its whole budget, which costs nothing unless address space is limited.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorshard/cache/layout.hpp"
#include "tensorshard/core/machine.hpp"
#include "tensorshard/runtime/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Lowers a cache's budget until the reservations of `ranks` take at most half of the address space that the weights
/// leave. The other half is for activations, logits and the caller, which all come later.
[[gnu::cold]] inline std::uint64_t fit_address_space(std::uint64_t budget, const CacheCosts& costs, Range ranks,
                                                     std::uint64_t weight_bytes, size_t processes_on_host,
                                                     const Options& options) {
  constexpr const char* limit = "the limit on address space (ulimit -v or -d, or strict overcommit)";
  const std::uint64_t room = system_files::address_room("", processes_on_host);
  if (weight_bytes > room) {
    fail<OutOfMemory>("the weights need ", weight_bytes >> 20U, " MiB, but ", limit, " leaves ", room >> 20U,
                      " MiB: raise it, or stream them from disk under a memory budget");
  }
  double reserved = 0;  // For each byte of the budget.
  for (const size_t rank : indices(ranks)) {
    for (size_t kind = 0; kind < costs.page_bytes.size(); ++kind)
      reserved +=
          static_cast<double>(costs.layouts[rank].page_bytes[kind]) / static_cast<double>(costs.page_bytes[kind]);
  }
  const double allowed = static_cast<double>(room - weight_bytes) / 2;
  if (static_cast<double>(budget) * reserved <= allowed) return budget;
  const std::uint64_t fitted =
      std::max<std::uint64_t>(static_cast<std::uint64_t>(allowed / reserved), costs.least_bytes());
  if (options.cache_bytes > 0 && options.on_warning)
    options.on_warning(concat(limit, " leaves room for a cache of only ", fitted >> 20U, " MiB"));
  return fitted;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
