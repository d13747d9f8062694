// A reference to a callable. Unlike std::function it never allocates.
#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

template <class Signature>
class FunctionRef;

/// The callable must outlive the reference, as a lambda written in an argument list does.
template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <std::invocable<Arguments...> Callable>
    requires(!std::same_as<Callable, FunctionRef>)
  FunctionRef(const Callable& callable)
      : callable_(std::addressof(callable)), call_([](const void* erased, Arguments... arguments) -> Result {
          return (*static_cast<const Callable*>(erased))(std::forward<Arguments>(arguments)...);
        }) {}

  Result operator()(Arguments... arguments) const { return call_(callable_, std::forward<Arguments>(arguments)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Arguments...);
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
