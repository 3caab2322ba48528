find_package(ZLIB REQUIRED)
patchfeed_test(formats
  SOURCES chunked_volume_test.cc cutouts_test.cc npy_test.cc streams_test.cc
  LINKS patchfeed_formats ZLIB::ZLIB)

add_executable(read_boxes read_boxes.cc)
target_link_libraries(read_boxes PRIVATE patchfeed_formats patchfeed_kernels)
set_target_properties(read_boxes PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
