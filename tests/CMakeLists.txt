find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

add_library(patchfeed_test_support STATIC support/arrays.cc support/main.cc support/scratch.cc)
target_include_directories(patchfeed_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(patchfeed_test_support PUBLIC patchfeed_core GTest::gtest GTest::gmock rapidcheck)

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

add_subdirectory(formats)
add_subdirectory(fuzz)
