patchfeed_test(formats SOURCES npy_test.cc LINKS patchfeed_formats)

add_executable(read_boxes read_boxes.cc)
target_link_libraries(read_boxes PRIVATE patchfeed_formats patchfeed_transform)
set_target_properties(read_boxes PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
