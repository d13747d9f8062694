#!/usr/bin/env bash
# Usage: expect_errors.sh SOURCE COMPILER [FLAG...]. The compiler's errors must be those that SOURCE's comments name.
set -euo pipefail
source=$1
shift
errors=$(LC_ALL=C "$@" -fsyntax-only "$source" 2>&1 | grep ': error: ' || true)
echo "$errors"
mapfile -t expected < <(sed -n 's|^ *// error: ||p' "$source")
for sentence in "${expected[@]}"; do
  [[ $(grep -cF -- "$sentence" <<<"$errors") == 1 ]] || { echo "expected once: $sentence"; exit 1; }
done
[[ $(wc -l <<<"$errors") == "${#expected[@]}" ]] || { echo "expected only ${#expected[@]} errors"; exit 1; }
