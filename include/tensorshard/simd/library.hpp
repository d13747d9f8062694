// The SIMD library in use: Highway, unless it is missing or TENSORSHARD_USE_XSIMD is defined.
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

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

#ifdef TENSORSHARD_USE_XSIMD
using SimdLibrary = simd::Xsimd;
#else
using SimdLibrary = simd::Highway;
#endif

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
