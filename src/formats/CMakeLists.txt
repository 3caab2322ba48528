pkg_check_modules(codecs REQUIRED IMPORTED_TARGET blosc libdeflate libisal liblz4 liblzf liblzma libzstd zlib)
pkg_search_module(hdf5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)
pkg_check_modules(tiff REQUIRED IMPORTED_TARGET expat libjpeg libopenjp2>=2.5 libtiff-4>=4.5)
find_package(BZip2 REQUIRED)
find_package(PNG REQUIRED)
find_package(nlohmann_json REQUIRED)

patchfeed_layer(formats
  USES cache
  LINKS PkgConfig::codecs PkgConfig::hdf5 PkgConfig::tiff BZip2::BZip2 PNG::PNG nlohmann_json::nlohmann_json)
set_source_files_properties(codecs.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

# OpenSlide is loaded when a slide needs it, so only its header is used here.
if(PATCHFEED_OPENSLIDE)
  pkg_check_modules(openslide REQUIRED openslide>=3.4)
  set(soversion $<IF:$<VERSION_LESS:${openslide_VERSION},4>,0,1>)
  set_source_files_properties(slide/openslide_library.cc PROPERTIES
    INCLUDE_DIRECTORIES "${openslide_INCLUDE_DIRS}"
    COMPILE_DEFINITIONS PATCHFEED_OPENSLIDE="libopenslide.so.${soversion}")
endif()

if(PATCHFEED_BLOSC2)
  include(${PROJECT_SOURCE_DIR}/cmake/Blosc2.cmake)
  target_link_libraries(patchfeed_formats PRIVATE ${blosc2_LINK_LIBRARIES})
  set_source_files_properties(b2nd/library.cc PROPERTIES
    COMPILE_OPTIONS "${blosc2_CFLAGS}"
    COMPILE_DEFINITIONS PATCHFEED_BLOSC2)
endif()

# GDCM runs in a program of its own; see tools/dicom.
file(RELATIVE_PATH bin_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
set_source_files_properties(dicom/helper.cc PROPERTIES COMPILE_DEFINITIONS PATCHFEED_BIN_FROM_LIB="${bin_from_lib}")
if(PATCHFEED_DICOM)
  set_source_files_properties(dicom/dicom.cc PROPERTIES COMPILE_DEFINITIONS PATCHFEED_DICOM)
endif()
