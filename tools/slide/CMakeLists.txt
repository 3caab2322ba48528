# Not through pkg-config, whose file in conda-forge does not resolve.
find_path(OPENSLIDE_INCLUDE_DIR openslide.h PATH_SUFFIXES openslide REQUIRED)
find_library(OPENSLIDE_LIBRARY openslide REQUIRED)
add_executable(patchfeed-slide main.cc)
target_link_libraries(patchfeed-slide PRIVATE ${OPENSLIDE_LIBRARY} Threads::Threads)
target_include_directories(patchfeed-slide SYSTEM PRIVATE ${OPENSLIDE_INCLUDE_DIR})
target_include_directories(patchfeed-slide PRIVATE ${PROJECT_BINARY_DIR}/layers/formats)

# Whatever reads formats looks for it beside itself, in bin, or in ../bin.
add_dependencies(patchfeed_formats patchfeed-slide)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/patchfeed)
file(CREATE_LINK ../../bin ${PROJECT_BINARY_DIR}/python/patchfeed/bin SYMBOLIC)
install(TARGETS patchfeed-slide)
install(TARGETS patchfeed-slide DESTINATION patchfeed/bin COMPONENT wheel EXCLUDE_FROM_ALL)
