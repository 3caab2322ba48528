# Built only when named, as tools/bench/run does; copy_limit also with the tests.
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
add_executable(copy_limit copy_limit.cc copy_ways.cc)
target_include_directories(copy_limit PRIVATE .)
target_link_libraries(copy_limit PRIVATE patchfeed_base PkgConfig::hwy)
if(PATCHFEED_TESTS)
  set_target_properties(copy_limit PROPERTIES EXCLUDE_FROM_ALL OFF)
endif()

add_executable(delayed_server delayed_server.cc)
target_link_libraries(delayed_server PRIVATE patchfeed_base)

add_library(engine_run STATIC engine_run.cc)
target_link_libraries(engine_run PUBLIC patchfeed_engine PRIVATE patchfeed_job_spec patchfeed_wire)
add_executable(slow_store slow_store.cc)
target_link_libraries(slow_store PRIVATE engine_run)
add_executable(busy_workers busy_workers.cc)
target_link_libraries(busy_workers PRIVATE engine_run)
target_link_options(busy_workers PRIVATE LINKER:--wrap=_ZN9patchfeed6Claims4takeEv
  LINKER:--wrap=_ZN9patchfeed13useful_piecesEl LINKER:--wrap=_ZN9patchfeed18thread_cpu_secondsEv)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(kernel_benchmarks kernel_benchmarks.cc)
  target_link_libraries(kernel_benchmarks PRIVATE patchfeed_kernels benchmark::benchmark_main)
endif()
