#!/bin/bash
# Runs a command under Open MPI or MPICH on two made-up hosts, with two processes on each (or $PER_HOST).
# Usage: two_hosts.sh MPIEXEC COMMAND...
#
# The hosts, host-a and host-b, are namespaces with their own name, network and 64 MB /dev/shm, joined by a veth pair
# called "wire". They reach nothing else, see the same files, and vanish with this script.
# Exits with the job's status; with 1 if a file is left in /dev/shm; with 77 where namespaces may not be made.
set -eu
self=$(realpath "$0")

on_host() {
  local pid=$TWO_HOSTS_A
  if [[ $1 == 10.0.0.2 ]]; then pid=$TWO_HOSTS_B; fi
  shift
  nsenter --target "$pid" --net --uts --ipc --mount --wd="$PWD" "$@"
}

# Prints the id of a process that keeps the host's namespaces alive.
start_host() {
  unshare --net --uts --ipc --mount sh -ec "
    hostname $1
    mount -t tmpfs -o size=64m shm /dev/shm
    mount -t sysfs sys /sys
    ip link set lo up
    echo \$\$
    exec sleep infinity >&- 2>&-" &
}

# The launcher calls this script in place of ssh.
if [[ -v TWO_HOSTS_B ]]; then
  while [[ $1 == -* ]]; do shift; done
  on_host "$1" sh -c "${*:2}"
  exit
fi

# Everything runs in a process namespace, which the kernel empties when its first process ends.
if [[ $$ != 1 ]]; then
  isolate=(unshare --net --pid --mount-proc --kill-child)
  if [[ $EUID != 0 ]]; then isolate+=(--map-root-user); fi
  if ! "${isolate[@]}" ip link add name left type veth peer name right 2>/dev/null; then
    echo "skipped: making network namespaces needs root or user namespaces, and the ip command" >&2
    exit 77
  fi
  exec "${isolate[@]}" bash "$self" "$@"
fi

TWO_HOSTS_A=$(start_host host-a)
TWO_HOSTS_B=$(start_host host-b)
export TWO_HOSTS_A TWO_HOSTS_B
ip link add name wire netns "$TWO_HOSTS_A" type veth peer name wire netns "$TWO_HOSTS_B"
for address in 10.0.0.1 10.0.0.2; do
  on_host $address sh -ec "ip address add $address/24 dev wire; ip link set wire up"
done
for address in 10.0.0.1 10.0.0.2; do
  until on_host $address ip link show wire | grep -q 'state UP'; do sleep 0.1; done
done

mpiexec=$1 per_host=${PER_HOST:-2}
shift
hosts=10.0.0.1:$per_host,10.0.0.2:$per_host
if "$mpiexec" --version 2>&1 | grep -q HYDRA; then
  # UCX would find that the hosts share a kernel, and go round the wire.
  export UCX_TLS=self,tcp UCX_NET_DEVICES=wire
  options=(-launcher rsh -launcher-exec "$self" -iface wire -hosts "$hosts")
else
  options=(--allow-run-as-root --bind-to none --host "$hosts" --mca plm_rsh_agent "$self" --mca mpi_yield_when_idle 1
           --mca pml ob1 --mca btl "self,vader,tcp" --mca btl_tcp_if_include wire --mca oob_tcp_if_include wire
           --mca rtc_hwloc_vmhole none)
fi
status=0
on_host 10.0.0.1 "$mpiexec" "${options[@]}" -n $((2 * per_host)) "$@" || status=$?

for address in 10.0.0.1 10.0.0.2; do
  for _ in {1..30}; do
    left=$(on_host $address ls -A /dev/shm)
    if [[ -z $left ]]; then continue 2; fi
    sleep 0.1
  done
  echo "left in /dev/shm of $address: $left" >&2
  status=1
done
exit $status
