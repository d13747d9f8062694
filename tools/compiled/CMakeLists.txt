# tensorshard::compiled, from archive/: the trunk of the library once, and the kernels for each instruction set.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT TARGET tensorshard_flags)
  set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # These sources are not the user's.
endif()
set(own_flags $<TARGET_NAME_IF_EXISTS:tensorshard_flags>)

# Best first. Each has the name that core/target.hpp gives to its flags.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(known_sets avx512_vnni_bf16 avx512_vnni avx512 avx2_vnni avx2 baseline)
  set(flags_avx512_vnni_bf16 -march=x86-64-v4 -mavx512vnni -mavx512bf16)
  set(flags_avx512_vnni -march=x86-64-v4 -mavx512vnni)
  set(flags_avx512 -march=x86-64-v4)
  set(flags_avx2_vnni -march=x86-64-v3 -mavxvnni)
  set(flags_avx2 -march=x86-64-v3)
  set(flags_baseline -march=x86-64)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(known_sets neon_dot neon)
  set(flags_neon_dot -march=armv8.2-a+dotprod)
  set(flags_neon -march=armv8-a)
else()
  set(known_sets baseline)
  set(flags_baseline "")
endif()
set(flags_native -march=native)

set(TENSORSHARD_INSTRUCTION_SETS "" CACHE STRING "The instruction sets of tensorshard::compiled; if empty, all")
set(sets ${known_sets})
if(TENSORSHARD_INSTRUCTION_SETS)
  set(sets "")
  set(unknown ${TENSORSHARD_INSTRUCTION_SETS})
  foreach(name IN ITEMS native ${known_sets})
    if(name IN_LIST unknown)
      list(APPEND sets ${name})
      list(REMOVE_ITEM unknown ${name})
    endif()
  endforeach()
  if(unknown)
    list(JOIN known_sets ", " known_sets)
    message(FATAL_ERROR "TENSORSHARD_INSTRUCTION_SETS has \"${unknown}\": choose from ${known_sets} and native")
  endif()
endif()

add_library(tensorshard_archive STATIC archive/dispatch.cpp archive/engine.cpp archive/merge.cpp archive/shard.cpp
            archive/train.cpp)
set(definitions TENSORSHARD_COMPILED)
foreach(component IN ITEMS text hub)
  if(TARGET tensorshard::${component})
    string(TOUPPER TENSORSHARD_COMPILED_${component} definition)
    list(APPEND definitions ${definition})
    target_sources(tensorshard_archive PRIVATE archive/${component}.cpp)
    target_link_libraries(tensorshard_archive PRIVATE tensorshard::${component})
  endif()
endforeach()
if(TARGET tensorshard::text)
  target_sources(tensorshard_archive PRIVATE archive/chat.cpp archive/chat_template.cpp archive/constraints.cpp
                 archive/text_encoder.cpp)
endif()
target_link_libraries(tensorshard_archive PRIVATE tensorshard::tensorshard ${own_flags})
target_include_directories(tensorshard_archive PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_compile_definitions(tensorshard_archive PRIVATE ${definitions} TENSORSHARD_COMPILED_DEFINITIONS)
target_compile_options(tensorshard_archive PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)
# In a unity build, every program would need the libraries of text and hub.
set_target_properties(tensorshard_archive PROPERTIES OUTPUT_NAME tensorshard UNITY_BUILD OFF)
if(NOT install_compiled)
  set_target_properties(tensorshard_archive PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
# Only training's kernels gain from more, and the rest compiles in much less time.
set_source_files_properties(archive/train.cpp archive/chat.cpp archive/chat_template.cpp PROPERTIES
                            COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O1>)
list(TRANSFORM sets PREPEND tensorshard_kernels_ OUTPUT_VARIABLE symbols)
list(JOIN symbols "," symbols)
set_source_files_properties(archive/dispatch.cpp PROPERTIES COMPILE_DEFINITIONS TENSORSHARD_SET_SYMBOLS=${symbols})

# Of an inline function, a linker keeps any one copy, which might be that for AVX-512. So each set's object is sealed:
# it loses its COMDAT groups, and all its symbols but one become local.
foreach(name IN LISTS sets)
  set(kernels tensorshard_kernels_${name})
  add_library(${kernels} OBJECT EXCLUDE_FROM_ALL archive/kernels.cpp)
  target_link_libraries(${kernels} PRIVATE tensorshard::tensorshard ${own_flags})
  target_include_directories(${kernels} PRIVATE ${PROJECT_SOURCE_DIR}/tools)
  target_compile_definitions(${kernels} PRIVATE TENSORSHARD_COMPILED TENSORSHARD_SET_SYMBOL=${kernels})
  target_compile_options(${kernels} PRIVATE ${flags_${name}} -fvisibility=hidden -fno-lto
                         $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
  if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
    target_compile_options(${kernels} PRIVATE -O2)  # Even for Debug: without it, they are too slow to use.
  endif()
  set_target_properties(${kernels} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)

  set(sealed ${CMAKE_CURRENT_BINARY_DIR}/kernels_${name}$<$<BOOL:$<CONFIG>>:_$<CONFIG>>.o)
  add_custom_command(OUTPUT ${sealed} DEPENDS ${kernels} $<TARGET_OBJECTS:${kernels}> VERBATIM
                     COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --keep-global-symbol=${kernels}
                             $<TARGET_OBJECTS:${kernels}> ${sealed}
                     COMMENT "Sealing the kernels for ${name}")
  target_sources(tensorshard_archive PRIVATE ${sealed})
endforeach()

_tensorshard_add_compiled(tensorshard_archive "${definitions}")

if(NOT TARGET tensorshard_flags)
  return()
endif()

# For the project's own programs: every family, and dtypes by name.
add_library(tensorshard_catalog STATIC catalog.cpp engine.cpp families.cpp training.cpp)
target_link_libraries(tensorshard_catalog PUBLIC tensorshard::compiled tensorshard_flags)
target_include_directories(tensorshard_catalog PUBLIC ${PROJECT_SOURCE_DIR}/tools)

add_library(tensorshard_devices STATIC devices.cpp)
target_link_libraries(tensorshard_devices PUBLIC tensorshard_catalog)
target_compile_options(tensorshard_devices PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)  # It only gives commands.
if(TARGET tensorshard::opencl)
  target_link_libraries(tensorshard_devices PRIVATE tensorshard::opencl)
  target_compile_definitions(tensorshard_devices PRIVATE TENSORSHARD_WITH_OPENCL)
endif()

# What the tests and the benchmarks link.
foreach(name IN ITEMS kernels engine training)
  add_library(tensorshard_${name} INTERFACE)
  target_link_libraries(tensorshard_${name} INTERFACE tensorshard_catalog tensorshard_program)
endforeach()
