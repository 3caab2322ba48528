# Builds against an installed patchfeed, and the LibTorch inside the torch wheel of Python_EXECUTABLE.
cmake_minimum_required(VERSION 3.22)
project(patchfeed_example_libtorch LANGUAGES CXX)

find_package(patchfeed REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)

# Not find_package(Torch), which for a CUDA wheel demands a matching CUDA toolkit even of a program with no kernels.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import torch; print(torch.__path__[0])"
  OUTPUT_VARIABLE torch OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

add_executable(example_libtorch main.cc)
target_include_directories(example_libtorch SYSTEM PRIVATE ${torch}/include ${torch}/include/torch/csrc/api/include)
target_link_libraries(example_libtorch PRIVATE patchfeed::patchfeed ${torch}/lib/libtorch_cpu.so ${torch}/lib/libc10.so)
