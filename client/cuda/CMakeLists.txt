# Two interchangeable implementations of device_ring.h; patchfeed_cuda is whichever this machine can build.
if(PATCHFEED_CUDA)
  find_package(CUDAToolkit QUIET)
endif()
if(PATCHFEED_CUDA AND TARGET CUDA::cudart_static)
  message(STATUS "CUDA path: built, with toolkit ${CUDAToolkit_VERSION}")
  # The static runtime loads the driver on first use, so the same build runs where there is none.
  patchfeed_layer(cuda SOURCES device_ring.cc LINKS CUDA::cudart_static)
else()
  message(STATUS "CUDA path: left out")
  patchfeed_layer(cuda SOURCES without_cuda.cc)
endif()
target_include_directories(patchfeed_cuda PUBLIC ${PROJECT_SOURCE_DIR}/include)
