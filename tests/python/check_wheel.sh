#!/usr/bin/env bash
# check_wheel.sh WHEEL: installs it in a fresh venv outside the checkout, and uses it there.
set -euo pipefail
wheel=$(realpath "$1")
folder=$(realpath "$(mktemp -d)")
trap 'rm -rf "$folder"' EXIT
cd "$folder"
unset PYTHONPATH LD_LIBRARY_PATH

python3 -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check "$wheel"
venv/bin/tensorshard info
package=$(venv/bin/python -c 'import tensorshard; print(tensorshard.__path__[0])')

# This machine has the libraries that a user's may lack. So all but glibc's and GCC's must come from the wheel.
system='^(linux-vdso|ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|z|gcc_s|stdc\+\+))\.so'
status=0
for file in "$package"/*.so "$package"/lib/*.so; do
  libraries=$(ldd "$file")
  while read -r name _ place _; do
    # MPI is the launcher's own, so there it need only be found.
    if [[ $file == *_mpi.so && $place != not ]]; then continue; fi
    if [[ $place == "$folder"/* || ($place != not && ${name##*/} =~ $system) ]]; then continue; fi
    echo "error: ${file##*/} needs $name, which the wheel lacks" >&2
    status=1
  done <<<"$libraries"
done
((status != 0)) || echo "${wheel##*/} installs and runs, and its libraries resolve"
exit "$status"
