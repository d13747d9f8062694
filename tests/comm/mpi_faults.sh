#!/bin/bash
# Checks that a job with a failing rank ends, says why, and leaves no process and no shared memory behind.
# Usage: mpi_faults.sh MPIEXEC MPI_TEST [two-hosts]
set -u
mpiexec=$1 program=$2 hosts=${3:-one-host}
here=$(dirname "$(realpath "$0")")

# The cases spend most of their time waiting, so each runs as a copy of this script, beside the others.
if [[ ! -v CASE ]]; then
  cases=(hybrid:{all-throw,throws-at-start,killed-at-start}
         {hybrid,mpi}:{throws,aborts-while-one-is-idle,strays,killed})
  if [[ $hosts == one-host ]]; then
    cases+=(hybrid:{two-jobs,launcher-killed-while-one-is-idle,small-shm,survivors})
  else
    "$here/two_hosts.sh" "$mpiexec" true || exit
  fi
  # Where it may, each takes a /dev/shm of Docker's size for itself, in which other jobs' files cannot turn up.
  isolate=()
  if unshare --mount true 2>/dev/null; then
    isolate=(unshare --mount sh -c 'mount -t tmpfs -o size=64m shm /dev/shm && OWN_SHM=1 exec "$@"' sh)
  fi
  printf '%s\n' "${cases[@]}" | xargs -P 8 -I % env CASE=% "${isolate[@]}" bash "$0" "$@"
  exit
fi

# Open MPI jobs that start together race to make one temporary folder.
TMPDIR=$(mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
log=$TMPDIR/log collective=${CASE%:*} fault=${CASE#*:} failures=0 options=()
echo "$CASE"

complain() {
  echo "FAILED: $CASE: $1"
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
  : >"$log"
  if [[ $hosts == two-hosts ]]; then
    "$here/two_hosts.sh" "$mpiexec" "$program" fault "$collective" "$1" >>"$log" 2>&1 &
  else
    "$here/one_host.sh" "$mpiexec" 3 "${options[@]}" "$program" fault "$collective" "$1" >>"$log" 2>&1 &
  fi
  job=$!
}

check_ending() {
  eventually has_ended "$job" || { complain "the job hangs" && kill -KILL "$job"; }
  wait "$job" 2>/dev/null
  status=$?
  if grep -q 'left in /dev/shm' "$log"; then complain "shared memory is left"; fi
  # The ids printed on the made-up hosts belong to another namespace, which has ended.
  if [[ $hosts == two-hosts ]]; then return; fi
  mapfile -t processes < <(sed -n 's/^started as process //p' "$log")
  for process in "${processes[@]}"; do
    eventually has_ended "$process" || { complain "process $process is orphaned" && kill -KILL "$process"; }
  done
}

# expect FAULT PATTERN
expect() {
  start "$1"
  check_ending
  [[ $status != 0 ]] || complain "the job succeeded"
  grep -Eq "$2" "$log" || complain "nothing matches '$2'"
  if [[ -v OWN_SHM ]]; then eventually shm_is_empty || complain "left in /dev/shm: $(ls /dev/shm)"; fi
}

# The launcher reports a death, Open MPI by rank and MPICH by process id, unless a surviving rank is quicker.
death='rank 1 .*signal 9|BAD TERMINATION|rank 1 failed|contact with rank 1'
case $fault in
  all-throw | throws-at-start) expect "$fault" 'error: no such model' ;;
  killed) expect "$fault" "$death" ;;
  # Until a group has its own communicator, MPI's handler of errors is in force, and MPICH's may be the quickest.
  killed-at-start) expect "$fault" "$death|Fatal error in [A-Za-z_]*Comm_dup" ;;
  throws) expect "$fault" 'error: rank 1 failed: it threw' ;;
  aborts-*) expect "$fault" 'error: rank 1 failed: the disk is full' ;;
  strays) expect "$fault" 'error: .*rank 1 called barrier' ;;
  two-jobs)
    sums=("$here/one_host.sh" "$mpiexec" 2 "$program" "-tc=many*")
    TMPDIR=$(mktemp -d) "${sums[@]}" >>"$log" 2>&1 &
    "${sums[@]}" >>"$log" 2>&1 || complain "the second failed"
    wait $! || complain "the first failed"
    ;;
  launcher-killed-*)
    start "$fault"
    eventually all_running || complain "the job did not start"
    kill -KILL "$job"
    check_ending
    if [[ -v OWN_SHM ]] && [[ -n $(find /dev/shm -type f -not -name 'vader_segment*') ]]; then
      complain "left in /dev/shm: $(ls /dev/shm)"  # Open MPI leaves its own segments for mpirun to remove.
    fi
    ;;
  small-shm)  # Too small for the window. MPI's own traffic must then go round it.
    [[ -v OWN_SHM ]] || exit 0
    mount -t tmpfs -o size=300k shm /dev/shm
    OVER_TCP=1 expect all-throw 'error: .*enlarge /dev/shm'
    ;;
  survivors)  # A launcher that lets them run, as srun does by default.
    if "$mpiexec" --version 2>&1 | grep -q HYDRA; then exit 0; fi
    options=(--enable-recovery)
    start killed
    check_ending
    grep -q 'error: rank 1 failed: its process has ended' "$log" || complain "the survivors do not name the rank"
    ;;
  *) complain "there is no such case" ;;
esac
exit $((failures > 0))
