#!/usr/bin/env bash
# No code of an instruction set may run unless the set is chosen. Usage: sealed_test.sh ARCHIVE
set -euo pipefail
archive=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
ar x "$archive"

for object in kernels_*.o; do
  exported=$(readelf --wide --syms "$object" | awk '$1 ~ /^[0-9]+:$/ && $5 != "LOCAL" && $7 != "UND" { print $4, $8 }')
  if [[ ! $exported =~ ^OBJECT\ tensorshard_kernels_[a-z0-9_]+$ ]]; then
    echo "error: $object should export only its table, but exports: $exported" >&2
    exit 1
  fi
  if readelf --wide --sections "$object" | grep -E ' GROUP |INIT_ARRAY|FINI_ARRAY|\.[cd]tors'; then
    echo "error: $object has a COMDAT group or a static initialiser" >&2
    exit 1
  fi
done
