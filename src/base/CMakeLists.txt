pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
find_package(nlohmann_json REQUIRED)
patchfeed_layer(base
  LINKS PkgConfig::xxhash nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_include_directories(patchfeed_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(patchfeed_base PUBLIC fmt::fmt Threads::Threads)
set_source_files_properties(system.cc PROPERTIES COMPILE_DEFINITIONS PATCHFEED_VERSION="${PROJECT_VERSION}")
file(RELATIVE_PATH bin_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
set_source_files_properties(program.cc PROPERTIES COMPILE_DEFINITIONS PATCHFEED_BIN_FROM_LIB="${bin_from_lib}")
