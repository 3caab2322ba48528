# patchfeed::io, a library of its own so that a program which only streams loads no format library.
add_library(patchfeed_io_library SHARED stitcher.cc)
add_library(patchfeed::io ALIAS patchfeed_io_library)
target_link_libraries(patchfeed_io_library PUBLIC patchfeed PRIVATE patchfeed_stitch patchfeed_cuda)
target_link_options(patchfeed_io_library PRIVATE LINKER:--no-undefined LINKER:--version-script=${PROJECT_SOURCE_DIR}/client/cpp/exports.map)
get_target_property(soversion patchfeed SOVERSION)
set_target_properties(patchfeed_io_library PROPERTIES
  OUTPUT_NAME patchfeed-io EXPORT_NAME io VERSION ${PROJECT_VERSION} SOVERSION ${soversion} INSTALL_RPATH $ORIGIN)
install(TARGETS patchfeed_io_library EXPORT patchfeed)
