#!/usr/bin/env bash
# Runs a suite of the device's tests on Oclgrind, which must report no race, stray access or misuse of the API.
# Usage: oclgrind.sh PROGRAM SUITE. It ends with 77 if Oclgrind is not installed.
set -euo pipefail

# The `oclgrind` command preloads its functions, which a program that loads OpenCL by name would never call.
driver=$(find /usr/lib /usr/local/lib -maxdepth 3 -name liboclgrind-rt-icd.so -print -quit 2>/dev/null || true)
[[ -n $driver ]] || { echo "skipped: Oclgrind is not installed"; exit 77; }
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
echo "$driver" >"$scratch/oclgrind.icd"
export OCL_ICD_VENDORS=$scratch XDG_CACHE_HOME=$scratch
export OCLGRIND_DATA_RACES=1 OCLGRIND_UNIFORM_WRITES=1 OCLGRIND_CHECK_API=1 OCLGRIND_MAX_ERRORS=5

"$1" --no-skip --test-suite=faults >/dev/null 2>"$scratch/log"
for fault in 'data race' 'Invalid write'; do
  grep -q "$fault" "$scratch/log" || { echo "error: Oclgrind missed a planted fault: $fault"; exit 1; }
done

status=0
"$1" --no-skip --test-suite="$2" 2>"$scratch/log" || status=$?
cat "$scratch/log"
[[ ! -s $scratch/log ]] && exit "$status"
