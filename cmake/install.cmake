# The headers, the compiled library, the manual, and the files for find_package and pkg-config. These use relative
# paths, so the installed tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH config_to_include ${CMAKE_INSTALL_FULL_DATADIR}/cmake/tensorshard ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})

# Not in the build folder itself, where find_package would take them for a package.
set(staged ${PROJECT_BINARY_DIR}/to-install)
set(compiled_definitions "")
if(install_compiled)
  file(RELATIVE_PATH config_to_lib ${CMAKE_INSTALL_FULL_DATADIR}/cmake/tensorshard ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH pkgconfig_to_lib ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR})
  get_target_property(compiled_definitions tensorshard::compiled INTERFACE_COMPILE_DEFINITIONS)
  list(JOIN compiled_definitions " -D" compiled_flags)
  configure_file(cmake/tensorshard-compiled.pc.in ${staged}/tensorshard-compiled.pc @ONLY)
  install(FILES $<TARGET_FILE:tensorshard_archive> TYPE LIB RENAME libtensorshard.a)
  install(FILES ${staged}/tensorshard-compiled.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)
endif()
configure_file(cmake/tensorshard-config.cmake.in ${staged}/tensorshard-config.cmake @ONLY)
configure_file(cmake/tensorshard.pc.in ${staged}/tensorshard.pc @ONLY)
# A program written against a release keeps working in every later one, whatever its major version.
write_basic_package_version_file(${staged}/tensorshard-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(DIRECTORY include/tensorshard TYPE INCLUDE)
install(FILES ${staged}/tensorshard-config.cmake ${staged}/tensorshard-config-version.cmake cmake/targets.cmake
        DESTINATION ${CMAKE_INSTALL_DATADIR}/cmake/tensorshard)
install(FILES ${staged}/tensorshard.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)
# Not CMAKE_INSTALL_DOCDIR, which may be named after a parent project.
install(FILES LICENSE README.md CONTRIBUTING.md DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/tensorshard)
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/tensorshard PATTERN CMakeLists.txt EXCLUDE)
