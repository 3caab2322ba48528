find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
include(CMakePackageConfigHelpers)

# Everything but the CUDA path, which whoever links this chooses: the real one, or the tests' double.
patchfeed_layer(client
  SOURCES affinity.cc batch.cc connection.cc contents.cc diagnosis.cc endpoint.cc feed.cc fork_copies.cc host_ring.cc
          link.cc loader.cc options.cc private_daemon.cc rank_agreement.cc replica.cc replica_set.cc spec.cc state.cc
  LINKS patchfeed_wire nlohmann_json::nlohmann_json OpenSSL::SSL ${CMAKE_DL_LIBS})
target_include_directories(patchfeed_client PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${PROJECT_BINARY_DIR}/layers/cuda)

add_library(patchfeed SHARED $<TARGET_OBJECTS:patchfeed_client>)
add_library(patchfeed::patchfeed ALIAS patchfeed)
target_link_libraries(patchfeed PRIVATE patchfeed_wire patchfeed_cuda OpenSSL::SSL ${CMAKE_DL_LIBS})
target_link_options(patchfeed PRIVATE LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(patchfeed PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(patchfeed PUBLIC cxx_std_20)
# Options grows by appending, which keeps programs compiling but needs them rebuilt: hence the minor in the soname.
set_target_properties(patchfeed PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/patchfeed)
write_basic_package_version_file(patchfeed-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS patchfeed EXPORT patchfeed)
install(EXPORT patchfeed NAMESPACE patchfeed:: FILE patchfeed-config.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/patchfeed-config-version.cmake DESTINATION ${package_dir})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/patchfeed TYPE INCLUDE)
