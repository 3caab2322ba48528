# patchfeed_layer(NAME [SOURCES ...] [USES layers...] [LINKS libraries...])
#
# Makes the static library patchfeed_NAME, by default from every .cc file under the current folder. Its headers are
# reachable as "NAME/file.h" through a link that only its users have on their include path, so an include against the
# arrows does not compile.
function(patchfeed_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES;LINKS")
  if(NOT layer_SOURCES)
    file(GLOB_RECURSE layer_SOURCES CONFIGURE_DEPENDS *.cc)
  endif()
  set(include_dir ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${include_dir})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_dir}/${name} SYMBOLIC)
  add_library(patchfeed_${name} STATIC ${layer_SOURCES})
  list(TRANSFORM layer_USES PREPEND patchfeed_)
  target_include_directories(patchfeed_${name} PUBLIC ${include_dir})
  target_link_libraries(patchfeed_${name} PUBLIC ${layer_USES} PRIVATE ${layer_LINKS})
endfunction()
