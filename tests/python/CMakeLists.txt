if(NOT TARGET _client)
  return()
endif()

find_package(OpenSSL REQUIRED)

# The client library over the CUDA double. It has the real one's soname, so preloading it replaces that.
add_library(patchfeed_on_double SHARED
  $<TARGET_OBJECTS:patchfeed_client> double_hooks.cc ../cuda/double/fake_gpu.cc
  ${PROJECT_SOURCE_DIR}/client/cuda/device_ring.cc)
target_include_directories(patchfeed_on_double BEFORE PRIVATE ../cuda/double)
target_compile_options(patchfeed_on_double PRIVATE -O0)
target_link_libraries(patchfeed_on_double PRIVATE patchfeed_wire OpenSSL::SSL ${CMAKE_DL_LIBS})
target_link_options(patchfeed_on_double PRIVATE LINKER:-soname,$<TARGET_SONAME_FILE_NAME:patchfeed>)
set_target_properties(patchfeed_on_double PROPERTIES NO_SONAME ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
