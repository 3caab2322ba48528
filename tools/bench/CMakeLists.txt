# Built only when named, as tools/bench/run does.
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
add_executable(copy_limit copy_limit.cc)
target_link_libraries(copy_limit PRIVATE patchfeed_core PkgConfig::hwy)
# It measures the machine that builds it.
target_compile_options(copy_limit PRIVATE -march=native)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(kernel_benchmarks kernel_benchmarks.cc)
  target_link_libraries(kernel_benchmarks PRIVATE patchfeed_transform benchmark::benchmark_main)
endif()
