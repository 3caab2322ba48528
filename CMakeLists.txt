cmake_minimum_required(VERSION 3.22)
project(patchfeed VERSION 0.1.0 LANGUAGES C CXX)

option(PATCHFEED_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(PATCHFEED_CUDA "Build the CUDA path if the toolkit is found" ON)
set(PATCHFEED_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Layer.cmake)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

add_subdirectory(src/core)
add_subdirectory(src/storage)
add_subdirectory(src/formats)
add_subdirectory(src/transform)
add_subdirectory(src/io)
add_subdirectory(tools/cli)

if(PATCHFEED_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
