#!/usr/bin/env bash
# Runs the tests of the adapters, the kernels and the models on other instruction sets and SIMD libraries.
# Usage: run.sh [SET:LIBRARY...], such as sse2:highway or avx512-vnni:xsimd. What this CPU lacks is emulated.
# QEMU takes half an hour over the longest of the models' tests, and Bochs far more, so they leave them
# out unless ALL_SAMPLES is set. Neither emulates avx512-bf16, so by default it runs only on a CPU that has it.
# CMAKE_ARGS adds options for CMake, such as -DTENSORSHARD_HIGHWAY_INCLUDE_DIR for another release of Highway.
set -euo pipefail
cd "$(dirname "$0")/../.."

has() { grep -qw "$1" /proc/cpuinfo; }

if (($# == 0)); then
  set -- {sse2,avx2,avx512,avx512-vnni,neon}:highway {avx2,avx512-vnni}:xsimd
  if has avx512_bf16; then set -- "$@" avx512-bf16:{highway,xsimd}; fi
fi

for choice in "$@"; do
  options=() filter=() emulator=() older_cpu=()
  case ${choice%:*} in
    sse2) kernels=baseline arch=x86-64 ;;
    avx2)
      kernels=avx2 arch=x86-64-v3 older_cpu=(qemu-x86_64 -cpu Nehalem)
      has avx2 || emulator=(qemu-x86_64 -cpu max)
      ;;
    avx512)
      kernels=avx512 arch=x86-64-v4 older_cpu=(qemu-x86_64 -cpu Haswell)
      has avx512bw || emulator=(tests/portability/bochs.sh corei7_skylake_x)
      ;;
    avx512-vnni)
      kernels=avx512_vnni arch=cascadelake older_cpu=(qemu-x86_64 -cpu Haswell)
      has avx512_vnni || emulator=(tests/portability/bochs.sh tigerlake)
      ;;
    avx512-bf16)
      kernels=avx512_vnni_bf16 arch=cooperlake older_cpu=(qemu-x86_64 -cpu Haswell)
      has avx512_bf16 || { echo "error: this CPU lacks AVX512-BF16, and neither emulator has it" >&2 && exit 2; }
      ;;
    neon)
      kernels=neon_dot arch=armv8.2-a+dotprod older_cpu=(qemu-aarch64 -cpu cortex-a53)
      emulator=(qemu-aarch64 -cpu neoverse-n1)
      options=(--preset aarch64)
      ;;
    *)
      echo "error: the sets are sse2, avx2, avx512, avx512-vnni, avx512-bf16 and neon, not \"${choice%:*}\"" >&2
      exit 2
      ;;
  esac

  echo "== $choice"
  build=build/portability/${choice/:/-}
  # shellcheck disable=SC2086 # CMAKE_ARGS is a list of words.
  cmake -S . -B "$build" -G Ninja --log-level=WARNING "${options[@]}" -DTENSORSHARD_ARCH=$arch \
    -DTENSORSHARD_SIMD="${choice#*:}" -DTENSORSHARD_WERROR=ON -DTENSORSHARD_BUILD_TOOLS=OFF \
    -DTENSORSHARD_BUILD_BENCHMARKS=OFF -DTENSORSHARD_COMPONENTS="eigen;train" -DCMAKE_EXE_LINKER_FLAGS=-static \
    -DTENSORSHARD_INSTRUCTION_SETS=$kernels ${CMAKE_ARGS:-} >/dev/null
  cmake --build "$build" --target simd_test kernels_test models_test require_cpu

  # Bochs 2.7 rounds some float16 ties away from even, which real CPUs do not.
  [[ ${emulator[0]:-} != *bochs* ]] || filter=('--test-case-exclude=float weights and operands are rounded to nearest*')
  for name in simd kernels; do "${emulator[@]}" "$build/tests/$name/${name}_test" --no-colors "${filter[@]}"; done
  if [[ $kernels == neon_dot ]]; then
    qemu-aarch64 -cpu max "$build/tests/kernels/kernels_test" --no-colors --no-skip --test-suite='matrix unit'
  fi
  if ((${#emulator[@]} > 0)) && [[ -z ${ALL_SAMPLES:-} ]]; then
    filter=('--subcase-exclude=long samples' '--test-case-exclude=any integer in a config may be extreme*')
  fi
  "${emulator[@]}" "$build/tests/models/models_test" --no-colors --duration "${filter[@]}"
  if ((${#older_cpu[@]} > 0)); then
    refusal=$("${older_cpu[@]}" "$build/tests/core/require_cpu" 2>&1 || true)
    grep '^error: this program was built for a CPU with' <<<"$refusal"
  fi
done
