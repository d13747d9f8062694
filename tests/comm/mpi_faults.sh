#!/bin/bash
# Checks that a job with a failing rank ends, says why, and leaves no process and no shared memory behind.
# Usage: mpi_faults.sh MPIEXEC MPI_TEST [two-hosts]
set -u
mpiexec=$1 program=$2 hosts=${3:-one-host}
here=$(dirname "$(realpath "$0")")
log=$(mktemp)
trap 'rm -f "$log"' EXIT
failures=0 options=()

# Where it may, the script takes a /dev/shm of Docker's size for itself, in which other jobs' files cannot turn up.
if [[ ! -v OWN_SHM ]] && unshare --mount true 2>/dev/null; then
  rm -f "$log"
  OWN_SHM=1 exec unshare --mount sh -c 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"' sh bash "$0" "$@"
fi

complain() {
  echo "FAILED: $case: $1"
  cat "$log"
  failures=$((failures + 1))
}

# Polls a command for up to 20 seconds.
eventually() {
  for _ in {1..200}; do
    if "$@"; then return 0; fi
    sleep 0.1
  done
  return 1
}

has_ended() { ! grep -qs '^State:\s*[^Z[:space:]]' "/proc/$1/status"; }
shm_is_empty() { [[ -z $(ls -A /dev/shm) ]]; }
all_running() { [[ $(grep -c running "$log") == 3 ]]; }

start() {
  case="$*"
  echo "$case"
  : >"$log"
  if [[ $hosts == two-hosts ]]; then
    "$here/two_hosts.sh" "$mpiexec" "$program" fault "$@" >>"$log" 2>&1 &
  else
    "$here/one_host.sh" "$mpiexec" 3 "${options[@]}" "$program" fault "$@" >>"$log" 2>&1 &
  fi
  job=$!
}

check_ending() {
  eventually has_ended "$job" || { complain "the job hangs" && kill -KILL "$job"; }
  wait "$job" 2>/dev/null
  status=$?
  if [[ $status == 77 ]]; then cat "$log" && exit 77; fi
  if grep -q 'left in /dev/shm' "$log"; then complain "shared memory is left"; fi
  # The ids printed on the made-up hosts belong to another namespace, which has ended.
  if [[ $hosts == two-hosts ]]; then return; fi
  mapfile -t processes < <(sed -n 's/^started as process //p' "$log")
  for process in "${processes[@]}"; do
    eventually has_ended "$process" || { complain "process $process is orphaned" && kill -KILL "$process"; }
  done
}

# expect COLLECTIVE FAULT PATTERN
expect() {
  start "$1" "$2"
  check_ending
  [[ $status != 0 ]] || complain "the job succeeded"
  grep -Eq "$3" "$log" || complain "nothing matches '$3'"
  if [[ -v OWN_SHM ]]; then eventually shm_is_empty || complain "left in /dev/shm: $(ls /dev/shm)"; fi
}

# The launcher reports a death, Open MPI by rank and MPICH by process id, unless a surviving rank is quicker.
death='rank 1 .*signal 9|BAD TERMINATION|rank 1 failed|contact with rank 1'
expect hybrid all-throw 'error: no such model'
expect hybrid throws-at-start 'error: no such model'
expect hybrid killed-at-start "$death"
for collective in hybrid mpi; do
  expect $collective throws 'error: rank 1 failed: it threw'
  expect $collective aborts-while-one-is-idle 'error: rank 1 failed: the disk is full'
  expect $collective strays 'error: .*rank 1 called barrier'
  expect $collective killed "$death"
done

if [[ $hosts == one-host ]]; then
  case="two jobs at once"
  sums=("$here/one_host.sh" "$mpiexec" 2 "$program" "-tc=many*")
  "${sums[@]}" >"$log" 2>&1 &
  "${sums[@]}" >>"$log" 2>&1 || complain "the second failed"
  wait $! || complain "the first failed"

  start hybrid launcher-killed-while-one-is-idle
  eventually all_running || complain "the job did not start"
  kill -KILL "$job"
  check_ending
  if [[ -v OWN_SHM ]] && [[ -n $(find /dev/shm -type f -not -name 'vader_segment*') ]]; then
    complain "left in /dev/shm: $(ls /dev/shm)"  # Open MPI leaves its own segments for mpirun to remove.
  fi

  if [[ -v OWN_SHM ]]; then
    # Too small for the window. MPI's own traffic must then go round it.
    mount -t tmpfs -o size=300k shm /dev/shm
    OVER_TCP=1 expect hybrid all-throw 'error: .*enlarge /dev/shm'
    umount /dev/shm
  fi

  # A launcher that lets the survivors run, as srun does by default.
  if ! "$mpiexec" --version 2>&1 | grep -q HYDRA; then
    options=(--enable-recovery)
    start hybrid killed
    check_ending
    grep -q 'error: rank 1 failed: its process has ended' "$log" || complain "the survivors do not name the rank"
  fi
fi
exit $((failures > 0))
