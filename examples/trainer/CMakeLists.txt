# Builds by itself against an installed patchfeed, and as part of patchfeed's own build.
cmake_minimum_required(VERSION 3.22)
project(patchfeed_example_trainer LANGUAGES CXX)

if(NOT TARGET patchfeed::patchfeed)
  find_package(patchfeed REQUIRED)
endif()

add_executable(example_trainer main.cc)
target_link_libraries(example_trainer PRIVATE patchfeed::patchfeed)
