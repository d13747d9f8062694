# For pip, whose users should hear of all that is missing at once.
set(lacking "")
foreach(need IN ITEMS hwy/highway.h=libhwy-dev nlohmann/json.hpp=nlohmann-json3-dev CLI/CLI.hpp=libcli11-dev
        csv.h=libcsv-dev histedit.h=libedit-dev pcre2.h=libpcre2-dev utf8proc.h=libutf8proc-dev
        sentencepiece_processor.h=libsentencepiece-dev curl/curl.h=libcurl4-openssl-dev boost/beast.hpp=libboost-dev
        eigen3/Eigen/Core=libeigen3-dev sndfile.h=libsndfile1-dev soxr.h=libsoxr-dev)
  string(REPLACE = ";" need ${need})
  list(POP_FRONT need header package)
  unset(found)
  find_path(found ${header} NO_CACHE)
  if(NOT found)
    string(APPEND lacking " ${package}")
  endif()
endforeach()

find_package(PkgConfig QUIET)
if(NOT PKG_CONFIG_FOUND)
  string(APPEND lacking " pkg-config")
endif()
find_package(Python QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  string(APPEND lacking " python3-dev")
endif()

if(lacking)
  message(FATAL_ERROR "Building tensorshard needs more packages. On Debian or Ubuntu, run\n"
                      "  sudo apt-get install${lacking}\n"
                      "and elsewhere install their equivalents. To run under mpirun, add libopenmpi-dev, "
                      "and for devices opencl-c-headers.")
endif()
