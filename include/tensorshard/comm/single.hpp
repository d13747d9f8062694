// The collective for one rank.
#pragma once

#include <utility>

#include "tensorshard/comm/shm.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace comm {

/// A group of one. Its calls check their arguments and wait for nobody.
class Single final : public detail::Group {
 public:
  Single() : Group(std::move(Shm::create(1).front())) {}
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::comm
