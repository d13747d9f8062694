#!/usr/bin/env bash
# What users get from CMake and pkg-config, checked without compiling the library. routes.sh also builds and runs.
set -euo pipefail
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

# Configures the user's project with only these options. The one folder keeps what CMake has learnt about the compiler.
user() {
  configure user "$1" -U '*COMPONENTS' -U VERSION -U OWN_TARGETS -U WITH_COMPILED -U 'TENSORSHARD_*' \
    -U 'CMAKE_FIND_ROOT_PATH*' -U 'CMAKE_DISABLE_FIND_PACKAGE_*' -DCMAKE_PREFIX_PATH="$work/moved" "${@:2}"
}
includes() { [[ "$(flags_in user) " == *"$1 "* ]] || fail "$1 is not among the user's flags: $(flags_in user)"; }

echo "An installed tree can be moved"
quietly cmake -S "$root" -B library --preset library
quietly cmake --install library --prefix "$work/installed"
mv installed moved
diff -r "$root/include" moved/include
if grep -rF -e "$root/" -e "$work" moved/share/{cmake,pkgconfig}; then fail "the package names these paths"; fi
quietly user find_package
includes "$work/moved/include"
read -ra flags <<<"$(PKG_CONFIG_PATH=moved/share/pkgconfig pkg-config --cflags --libs tensorshard)"
only_flags "" "${flags[@]}"
[[ ${flags[0]#-I} -ef moved/include ]] || fail "pkg-config gives ${flags[*]}"

echo "A release serves programs written for earlier ones"
quietly user find_package -DVERSION=0.0.1
refuses 'compatible with requested version "999"' user find_package -DVERSION=999

system_without no-highway hwy
no_highway=("${hiding[@]}")
system_without no-simd hwy xsimd
no_simd=("${hiding[@]}")

for route in find_package add_subdirectory; do
  echo "$route: nothing leaks, and nothing is looked for unasked"
  quietly user $route -DCOMPONENTS=
  check_no_leaks user
  grep -q 'LINK_LIBRARIES = .*libhwy' user/build.ninja || fail "a build with assertions lacks Highway's library"
  if grep -E '^(MPI_|CURL_|Eigen3_|TENSORSHARD_PCRE2)' user/CMakeCache.txt; then fail "these were looked for"; fi

  echo "$route: Highway or xsimd"
  quietly user $route -DCOMPONENTS= -DTENSORSHARD_SIMD=xsimd
  check_no_leaks user -DTENSORSHARD_USE_XSIMD
  quietly user $route -DCOMPONENTS= "${no_highway[@]}"
  check_no_leaks user -DTENSORSHARD_USE_XSIMD
  refuses "needs Highway (Debian: libhwy-dev)" user $route -DTENSORSHARD_SIMD=highway "${no_highway[@]}"
  refuses "libhwy-dev) or xsimd" user $route "${no_simd[@]}"
  refuses 'not "avx"' user $route -DTENSORSHARD_SIMD=avx

  echo "$route: the project's own targets come first"
  quietly user $route -DCOMPONENTS= -DOWN_TARGETS="hwy;nlohmann_json::nlohmann_json"
  check_no_leaks user
  includes own/hwy
  includes own/nlohmann_json__nlohmann_json
  quietly user $route -DCOMPONENTS= -DOWN_TARGETS=xsimd "${no_simd[@]}"
  includes own/xsimd

  echo "$route: a missing component is explained"
  refuses "tensorshard::hub needs libcurl" user $route -DCOMPONENTS=hub -DCMAKE_DISABLE_FIND_PACKAGE_CURL=ON
  refuses "the components are text, hub" user $route -DCOMPONENTS=tokenizer
done

echo "The compiled library is built only if it is linked, and the headers alone lack it"
refuses "only the headers are installed" user find_package -DCOMPONENTS=compiled
builds_archive() { quietly ninja -C user -t commands all && grep -q libtensorshard.a log; }
quietly user add_subdirectory -DTENSORSHARD_INSTALL=ON
if builds_archive; then fail "the user's build compiles the library unasked"; fi
quietly user add_subdirectory -DWITH_COMPILED=ON
builds_archive || fail "the user's build lacks the compiled library"
check_no_leaks user
refuses 'has "mmx": choose from' user add_subdirectory -DTENSORSHARD_INSTRUCTION_SETS=mmx

echo "An optional component may be missing"
quietly user find_package -DOPTIONAL_COMPONENTS="hub;train" -DCMAKE_DISABLE_FIND_PACKAGE_CURL=ON
said "hub found: FALSE"
said "train found: TRUE"

echo "A subproject has the components that are present, and installs itself only if asked"
quietly user add_subdirectory -DLINKED_COMPONENTS="eigen;train" -DCMAKE_DISABLE_FIND_PACKAGE_CURL=ON
said "tensorshard::hub needs libcurl"
check_no_leaks user
quietly cmake --install user --prefix "$work/unasked"
[[ $(ls unasked) == wrapper ]] || fail "the user's project installs tensorshard"
quietly user add_subdirectory -DCOMPONENTS= -DTENSORSHARD_INSTALL=ON
check_no_leaks user
quietly cmake --install user --prefix "$work/asked"
diff -r moved/share asked/share
