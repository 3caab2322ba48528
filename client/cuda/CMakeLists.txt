# Two interchangeable implementations of device_ring.h; patchfeed_cuda is whichever this machine can build.
if(PATCHFEED_CUDA)
  find_package(CUDAToolkit QUIET)
endif()
if(PATCHFEED_CUDA AND TARGET CUDA::cudart_static)
  message(STATUS "CUDA path: built, with toolkit ${CUDAToolkit_VERSION}")
  # The static runtime loads the driver on first use, so the same build runs where there is none.
  patchfeed_layer(cuda SOURCES device_ring.cc LINKS CUDA::cudart_static)
  # Never linked; it gives the linter flags for the other implementation.
  add_library(patchfeed_without_cuda OBJECT EXCLUDE_FROM_ALL without_cuda.cc)
  target_include_directories(patchfeed_without_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include)
else()
  message(STATUS "CUDA path: left out")
  patchfeed_layer(cuda SOURCES without_cuda.cc)
endif()
target_include_directories(patchfeed_cuda PUBLIC ${PROJECT_SOURCE_DIR}/include)
