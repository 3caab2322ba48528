# The check on a real GPU. It needs only CMake and the CUDA toolkit:
#   cmake -S tests/gpu -B build/gpu && cmake --build build/gpu && build/gpu/gpu_check
cmake_minimum_required(VERSION 3.22)
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual)  # the driver compiles this for any later GPU
endif()
project(patchfeed_gpu_check LANGUAGES CXX CUDA)
find_package(CUDAToolkit REQUIRED)
find_package(Threads REQUIRED)

set(repository ${CMAKE_CURRENT_SOURCE_DIR}/../..)
add_executable(gpu_check check.cc kernels.cu ${repository}/client/cuda/device_ring.cc)
set_target_properties(gpu_check PROPERTIES CXX_STANDARD 20 CUDA_STANDARD 17)
target_compile_options(gpu_check PRIVATE -O2)
target_include_directories(gpu_check PRIVATE ${repository}/include ${repository}/client/cuda)
target_link_libraries(gpu_check PRIVATE CUDA::cudart_static Threads::Threads)
