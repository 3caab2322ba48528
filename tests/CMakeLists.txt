find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

add_library(patchfeed_test_support STATIC support/arrays.cc support/main.cc support/scratch.cc)
target_include_directories(patchfeed_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(patchfeed_test_support PUBLIC patchfeed_base GTest::gtest GTest::gmock rapidcheck)

add_custom_target(library_tests)

# patchfeed_test(NAME SOURCES ... LINKS ...): one program and one CTest test, labelled "library".
function(patchfeed_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LINKS")
  add_executable(${name}_test ${test_SOURCES})
  # The tests' own code is slow to optimise and quick to run.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE patchfeed_test_support ${test_LINKS})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(library_tests ${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS library TIMEOUT 600)
endfunction()

add_subdirectory(cache)
add_subdirectory(engine)
add_subdirectory(formats)
add_subdirectory(fuzz)

pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
file(GLOB layer_tests CONFIGURE_DEPENDS base/*.cc catalog/*.cc kernels/*.cc sampling/*.cc spec/*.cc store/*.cc)
patchfeed_test(layers SOURCES ${layer_tests} LINKS patchfeed_sampling patchfeed_wire PkgConfig::hwy)

add_library(patchfeed_test_daemon STATIC client/daemon_process.cc)
target_compile_definitions(patchfeed_test_daemon PUBLIC PATCHFEEDD="$<TARGET_FILE:patchfeedd>")
target_link_libraries(patchfeed_test_daemon PUBLIC patchfeed_test_support)
add_dependencies(patchfeed_test_daemon patchfeedd)
patchfeed_test(client
  SOURCES client/exactness_test.cc client/failover_test.cc client/loader_test.cc
  LINKS patchfeed_test_daemon patchfeed_client patchfeed_cuda)

# The double of NVIDIA's driver. It has the real one's soname, so a process that has loaded it gets no other.
add_library(cuda_double SHARED cuda/double/fake_gpu.cc cuda/double/hooks.cc)
target_include_directories(cuda_double PUBLIC cuda/double PRIVATE ${PROJECT_BINARY_DIR}/layers/cuda)
target_compile_options(cuda_double PRIVATE -O0)
target_link_libraries(cuda_double PRIVATE Threads::Threads)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/double)

patchfeed_test(cuda_double
  SOURCES cuda/declarations_test.cc cuda/device_test.cc stitch/stitcher_test.cc ${PROJECT_SOURCE_DIR}/client/io/stitcher.cc
  LINKS patchfeed_test_daemon patchfeed_client patchfeed_cuda patchfeed_stitch cuda_double)
if(PATCHFEED_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND)
  target_include_directories(cuda_double_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(cuda_double_test PRIVATE PATCHFEED_HAS_CUDA_H)
endif()
