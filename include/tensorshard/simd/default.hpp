// The SIMD policy of a program that names none.
#pragma once

#include "tensorshard/simd/native.hpp"

#if !defined(TENSORSHARD_USE_XSIMD) && !__has_include(<hwy/highway.h>)
#if !__has_include(<xsimd/xsimd.hpp>)
#error "tensorshard needs the headers of Highway or of xsimd"
#endif
#define TENSORSHARD_USE_XSIMD
#endif

#ifdef TENSORSHARD_USE_XSIMD
#include "tensorshard/simd/xsimd.hpp"
#else
#include "tensorshard/simd/highway.hpp"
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

#ifdef TENSORSHARD_USE_XSIMD
using Default = Xsimd;
#else
using Default = Highway;
#endif

}}}  // namespace tensorshard::TENSORSHARD_TARGET::simd
