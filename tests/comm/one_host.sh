#!/bin/bash
# Runs a command on this host under Open MPI or MPICH, on loopback, however few the cores.
# Usage: one_host.sh MPIEXEC PROCESSES COMMAND...
set -eu
mpiexec=$1 processes=$2
shift 2
if "$mpiexec" --version 2>&1 | grep -q HYDRA; then
  UCX_TLS=self,sm exec "$mpiexec" -launcher fork -hosts 127.0.0.1 -iface lo -n "$processes" "$@"
fi
exec "$mpiexec" --allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo \
  --mca pml ob1 --mca btl self,vader -n "$processes" "$@"
