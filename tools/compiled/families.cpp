#include "compiled/families.hpp"

#include "tensorshard/models/all.hpp"

namespace compiled {

const std::vector<tensorshard::detail::Family>& families() {
  static const auto all = tensorshard::detail::families_of<tensorshard::models::All>();
  return all;
}

}  // namespace compiled
