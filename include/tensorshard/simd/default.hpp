// The SIMD policy of a program that names none.
#pragma once

#include "tensorshard/core/target.hpp"

#ifndef TENSORSHARD_COMPILED
#include "tensorshard/simd/library.hpp"
#endif

#if TENSORSHARD_SLOW_PATH && !defined(TENSORSHARD_ALLOW_SLOW_PATH)
#ifdef __clang__  // It hides a message in a system header, but not a warning, which must not become an error.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpedantic"
#pragma clang diagnostic warning "-W#warnings"
#warning "tensorshard is taking its slow path: add -march=native (Arm: -mcpu), or define TENSORSHARD_ALLOW_SLOW_PATH"
#pragma clang diagnostic pop
#else
#pragma message("tensorshard is taking its slow path: add " TENSORSHARD_FAST_FLAG \
                ", or define TENSORSHARD_ALLOW_SLOW_PATH")
#endif
#endif

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace simd {

#ifdef TENSORSHARD_COMPILED
using Default = detail::Dispatched;
#else
using Default = detail::SimdLibrary;
#endif

}}}  // namespace tensorshard::TENSORSHARD_TARGET::simd
