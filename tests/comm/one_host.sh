#!/bin/bash
# Runs a command on this host under Open MPI or MPICH, on loopback, however few the cores.
# Usage: one_host.sh MPIEXEC PROCESSES COMMAND...
# With OVER_TCP=1, MPI itself uses no shared memory.
set -eu
mpiexec=$1 processes=$2
shift 2
ucx=sm btl=vader
if [[ -v OVER_TCP ]]; then ucx=tcp btl=tcp; fi
if "$mpiexec" --version 2>&1 | grep -q HYDRA; then
  export UCX_TLS=self,$ucx UCX_NET_DEVICES=lo
  exec "$mpiexec" -launcher fork -hosts 127.0.0.1 -iface lo -n "$processes" "$@"
fi
exec "$mpiexec" --allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo \
  --mca pml ob1 --mca btl self,$btl --mca btl_tcp_if_include lo -n "$processes" "$@"
