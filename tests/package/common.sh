# shellcheck shell=bash
# For the scripts of this folder. They work in a temporary folder, so that nothing is found in the checkout by accident.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$root/tests/package/consumer" "$work/consumer"
cd "$work" || exit
unset CXXFLAGS LDFLAGS CMAKE_BUILD_TYPE

fail() {
  echo "error: $*" >&2
  exit 1
}

# Runs a command, and shows its output only if it fails. The output stays in the file `log`.
quietly() { "$@" >log 2>&1 || { cat log >&2 && fail "this failed: $*"; }; }

# said TEXT: the last command's output has the text, however CMake has wrapped its lines.
said() { [[ $(tr -s ' \n' ' ' <log) == *"$1"* ]] || { cat log >&2 && fail "the output lacks: $1"; }; }

# refuses TEXT COMMAND...
refuses() {
  if "${@:2}" >log 2>&1; then fail "this should have failed with \"$1\": ${*:2}"; fi
  said "$1"
}

# configure FOLDER ROUTE [CMAKE_OPTION...]
configure() { cmake -S consumer -B "$1" -G Ninja -DROUTE="$2" -DSOURCE="$root" "${@:3}"; }

# only_flags ALLOWED WORD...: besides include folders, the standard and threads, there is just the flag ALLOWED, if any.
only_flags() {
  local word others=()
  for word in "${@:2}"; do
    [[ $word =~ ^(-I.*|-isystem|/.*|-std=(gnu|c)\+\+2[0a]|-pthread|-ldl)$ ]] || others+=("$word")
  done
  [[ ${others[*]} == "$1" ]] || fail "the user's code gets the flags \"${others[*]}\" instead of \"$1\""
}

# flags_in FOLDER: those of generate.cpp.
flags_in() { sed -n 's|.*"command": "[^ ]* \(.*\) -o CMakeFiles/generate.dir/.*|\1|p' "$1/compile_commands.json"; }

# check_no_leaks FOLDER [ALLOWED_FLAG]
check_no_leaks() {
  local flags
  read -ra flags <<<"$(flags_in "$1")"
  ((${#flags[@]} > 0)) || fail "$1 has no command for generate.cpp"
  only_flags "${2:-}" "${flags[@]}"
  if grep -E '^(CMAKE_BUILD_TYPE:STRING=.|CPACK_|TENSORSHARD_ARCH|MPI_CXX_SKIP_MPICXX:BOOL=ON)' "$1/CMakeCache.txt"; then
    fail "the user's cache has gained these settings"
  fi
  if grep '"file":' "$1/compile_commands.json" | grep -v "$work/consumer/"; then fail "the user's build compiles these"; fi
}

# system_without FOLDER NAME...: makes a copy of /usr/include, in links, that lacks these names. Sets `hiding` to the
# options that make CMake search only there.
system_without() {
  local name
  mkdir -p "$1/usr/include"
  ln -s /usr/include/* "$1/usr/include"
  for name in "${@:2}"; do rm -f "$1/usr/include/$name"; done
  # shellcheck disable=SC2034 # For the caller.
  hiding=("-DCMAKE_FIND_ROOT_PATH=$work/$1" -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY)
}
