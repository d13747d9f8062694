#!/usr/bin/env bash
# Builds a user's program by every route, and compares the ids that it generates with those of transformers.
# Usage: routes.sh ARCHIVE [ROUTE...]. `./run package` makes the archive first.
set -euo pipefail
archive=$(realpath "$1")
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

all_routes=(find_package components fetch_content add_subdirectory pkg_config single_header xsimd compiled
  compiled_subproject command_line)
routes=("${@:2}")
((${#routes[@]} > 0)) || routes=("${all_routes[@]}")
for route in "${routes[@]}"; do
  [[ " ${all_routes[*]} " == *" $route "* ]] || fail "there is no route \"$route\": choose from ${all_routes[*]}"
done

cxx=("${CXX:-g++}" -std=c++20 -march=native)

# check_output SIMD PROGRAM
check_output() {
  local output
  output=$("$2" model "${prompt[@]}")
  [[ $output == "$1 ${greedy[*]}" ]] || fail "$2 printed \"$output\" instead of \"$1 ${greedy[*]}\""
}

# through_cmake FOLDER ROUTE [CMAKE_OPTION...]
through_cmake() {
  quietly configure "$@"
  check_no_leaks "$1"
  quietly cmake "$1" -DCMAKE_CXX_FLAGS=-march=native
  quietly cmake --build "$1"
  check_output highway "$1/generate"
}

route_find_package() { through_cmake found find_package -DCMAKE_PREFIX_PATH="$work/unpacked"; }

route_add_subdirectory() { through_cmake added add_subdirectory; }

# It gets the last commit, without the changes since.
route_fetch_content() {
  through_cmake fetched FetchContent -DREPOSITORY="file://$root" -DCOMMIT="$(git -C "$root" rev-parse HEAD)"
}

route_components() {
  local all="text;hub;mpi;eigen;opencl;train"
  quietly configure components find_package -DCMAKE_PREFIX_PATH="$work/unpacked" -DCMAKE_CXX_FLAGS=-march=native \
    -DCOMPONENTS="$all" -DLINKED_COMPONENTS="$all"
  quietly cmake --build components --target components
}

route_pkg_config() {
  local flags
  read -ra flags <<<"$(PKG_CONFIG_PATH=$work/unpacked/share/pkgconfig pkg-config --cflags --libs tensorshard)"
  only_flags "" "${flags[@]}"
  quietly "${cxx[@]}" consumer/generate.cpp "${flags[@]}" -o by-pkg-config
  check_output highway ./by-pkg-config
}

route_single_header() {
  cp -r "$root/single_include" single
  quietly "${cxx[@]}" -pthread -I single consumer/generate.cpp -o by-single-header
  check_output highway ./by-single-header

  local preprocess=("${cxx[@]}" -I unpacked/include -E -o preprocessed -x c++ /dev/null)
  local single=(-include single/tensorshard/tensorshard.hpp) ordinary=(-include tensorshard/runtime/engine.hpp)
  refuses "cannot be mixed" "${preprocess[@]}" "${ordinary[@]}" "${single[@]}"
  refuses "cannot be mixed" "${preprocess[@]}" "${single[@]}" "${ordinary[@]}"
}

route_xsimd() {
  system_without no-highway hwy
  local sysroot="-isysroot$work/no-highway"
  refuses "hwy/highway.h" "${cxx[@]}" "$sysroot" -include hwy/highway.h -fsyntax-only -x c++ /dev/null

  quietly configure with-xsimd find_package -DCMAKE_PREFIX_PATH="$work/unpacked" "${hiding[@]}" \
    -DCMAKE_CXX_FLAGS="-march=native $sysroot"
  quietly cmake --build with-xsimd
  check_output xsimd with-xsimd/generate

  # The single header chooses by itself.
  quietly "${cxx[@]}" "$sysroot" -pthread -I "$root/single_include" consumer/generate.cpp -o single-with-xsimd
  check_output xsimd ./single-with-xsimd
}

route_compiled() {
  local flags
  for flags in -O2 "-O2 -march=native"; do
    quietly configure compiled find_package -DCMAKE_PREFIX_PATH="$work/unpacked" -DCMAKE_CXX_FLAGS="$flags" \
      -DCOMPONENTS="compiled;text;hub" -DWITH_COMPILED=ON
    quietly cmake --build compiled --target generate_compiled everything everything_program
    check_output compiled compiled/generate_compiled
    rm -rf scratch && mkdir scratch
    quietly compiled/everything_program model scratch
  done

  read -ra flags <<<"$(PKG_CONFIG_PATH=$work/unpacked/share/pkgconfig pkg-config --cflags --libs tensorshard-compiled)"
  quietly "${cxx[@]}" consumer/generate.cpp "${flags[@]}" -o compiled-by-pkg-config
  check_output compiled ./compiled-by-pkg-config
}

route_compiled_subproject() {
  quietly configure compiled-here add_subdirectory -DWITH_COMPILED=ON -DTENSORSHARD_INSTRUCTION_SETS=native
  quietly cmake --build compiled-here --target generate_compiled everything
  check_output compiled compiled-here/generate_compiled
}

route_command_line() {
  local program=unpacked/bin/tensorshard
  quietly $program generate --model model --dtype f32 --ids "$(IFS=,; echo "${prompt[*]}")" --tp 2 \
    --max-new-tokens 12 --temperature 0 --json
  said "[$(IFS=,; echo "${greedy[*]}")]"

  # The job of `./run demo`.
  quietly $program generate --model HuggingFaceTB/SmolLM2-135M-Instruct --tp 2 --dtype int8 --temperature 0 \
    --prompt $'<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n'
  said scatter
}

mkdir unpacked
tar -xf "$archive" -C unpacked --strip-components=1
quietly "${cxx[@]}" -I "$root/include" -I "$root/tests" -DTENSORSHARD_TEST_DATA="\"$root/tests/data\"" \
  "$root/tests/package/write_sample.cpp" -o write_sample
./write_sample model >reference
{ read -ra prompt && read -ra greedy; } <reference

for route in "${routes[@]}"; do
  SECONDS=0
  "route_$route"
  echo "$route passed in $SECONDS s"
done
