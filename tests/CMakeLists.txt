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
add_subdirectory(python)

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

patchfeed_test(cuda_double
  SOURCES cuda/device_test.cc cuda/double/fake_gpu.cc ${PROJECT_SOURCE_DIR}/client/cuda/device_ring.cc
          stitch/stitcher_test.cc ${PROJECT_SOURCE_DIR}/client/io/stitcher.cc
  LINKS patchfeed_test_daemon patchfeed_client patchfeed_stitch)
target_include_directories(cuda_double_test BEFORE PRIVATE cuda/double)

# Built as its instructions say, apart from everything else.
include(CheckLanguage)
if(PATCHFEED_CUDA)
  check_language(CUDA)
endif()
if(PATCHFEED_CUDA AND CMAKE_CUDA_COMPILER)
  add_test(NAME real_gpu_build COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/gpu
           ${PROJECT_BINARY_DIR}/gpu --build-generator ${CMAKE_GENERATOR} --build-noclean
           --build-options -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)
  add_test(NAME real_gpu COMMAND ${PROJECT_BINARY_DIR}/gpu/gpu_check)
  set_tests_properties(real_gpu_build PROPERTIES FIXTURES_SETUP gpu_check)
  set_tests_properties(real_gpu PROPERTIES FIXTURES_REQUIRED gpu_check)
else()
  add_test(NAME real_gpu COMMAND sh -c "echo 'SKIPPED: no CUDA compiler' && exit 77")
endif()
set_tests_properties(real_gpu PROPERTIES SKIP_RETURN_CODE 77)
