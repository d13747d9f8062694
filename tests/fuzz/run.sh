#!/usr/bin/env bash
# Builds the fuzz targets in build/fuzz and runs them, one at a time. It stops at the first finding, whose input is then
# in build/fuzz/findings; pass that file to build/fuzz/tests/fuzz/fuzz_TARGET to see it again.
# Usage: tests/fuzz/run.sh [SECONDS [TARGET...]]. Needs clang-19 and libclang-rt-19-dev.
set -euo pipefail
cd "$(dirname "$0")/../.."

# For each target, the headers whose strings make its dictionary.
declare -A headers=(
  [safetensors]="checkpoint/safetensors.hpp checkpoint/scalar_type.hpp checkpoint/open.hpp checkpoint/packed"
  [gguf]="checkpoint/gguf"
  [torch]="checkpoint/torch checkpoint/deepspeed checkpoint/scalar_type.hpp"
  [manifests]="checkpoint/sharded checkpoint/deepspeed checkpoint/scalar_type.hpp kernels/group_record.hpp"
  [configs]="models layers/architecture.hpp runtime/model_folder.hpp runtime/model_info.hpp"
  [tokenizers]="text/tokenizer"
  [templates]="text/jinja text/chat_template"
  [schemas]="text/grammar"
)
seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=(safetensors gguf torch manifests configs tokenizers templates schemas)
for target in "${targets[@]}"; do
  if [[ ! $seconds =~ ^[1-9][0-9]*$ || ! -v headers[$target] ]]; then
    echo "error: usage: tests/fuzz/run.sh [SECONDS [TARGET...]], where the targets are: ${!headers[*]}" >&2
    exit 2
  fi
done

build=build/fuzz
cmake -S . -B $build -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_BUILD_TYPE=Fuzz \
  -DCMAKE_CXX_FLAGS_FUZZ="-O1 -gdwarf-4 -gline-tables-only" -DTENSORSHARD_FUZZ=ON >&2

# Each input is written out as a folder, so keep that in memory.
TMPDIR=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
export TMPDIR UBSAN_OPTIONS=print_stacktrace=1 ASAN_OPTIONS=malloc_context_size=2:quarantine_size_mb=32
trap 'rm -rf "$TMPDIR"' EXIT

for target in "${targets[@]}"; do
  cmake --build $build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-1}" --target "fuzz_$target" >&2
  corpus=$build/corpus/$target dictionary=$build/$target.dict log=$build/$target.log
  mkdir -p "$corpus" $build/findings
  # shellcheck disable=SC2086 # A list of paths.
  (cd include/tensorshard && grep -rohE '"[A-Za-z0-9_.<>|-]{2,48}"' ${headers[$target]} | sort -u) >"$dictionary"
  if ! "$build/tests/fuzz/fuzz_$target" "$corpus" --seeds="$corpus" -dict="$dictionary" -max_total_time="$seconds" \
    -max_len=300000 -timeout=10 -malloc_limit_mb=256 -rss_limit_mb=2048 -entropic_scale_per_exec_time=1 \
    -artifact_prefix="$build/findings/$target-" >"$log" 2>&1; then
    grep -v '^#[0-9]' "$log" | tail -n 80 >&2
    echo "error: $target has a finding; the whole log is $log" >&2
    exit 1
  fi
  echo "$target: no finding in $seconds s:" \
    "$(sed -nE 's/^#([0-9]+)\s+DONE\s+cov: ([0-9]+).*/\1 executions reached \2/p' "$log") of" \
    "$(sed -nE 's/.*\(([0-9]+) inline 8-bit counters.*/\1/p' "$log") edges"
done
