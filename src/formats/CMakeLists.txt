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

# OpenSlide and GDCM run in programs of their own; see tools/slide and tools/dicom.
if(PATCHFEED_OPENSLIDE)
  set_source_files_properties(slide/open_slide.cc PROPERTIES COMPILE_DEFINITIONS PATCHFEED_OPENSLIDE)
endif()

if(PATCHFEED_BLOSC2)
  include(${PROJECT_SOURCE_DIR}/cmake/Blosc2.cmake)
  target_link_libraries(patchfeed_formats PRIVATE ${blosc2_LINK_LIBRARIES})
  set_source_files_properties(b2nd/library.cc PROPERTIES
    COMPILE_OPTIONS "${blosc2_CFLAGS}"
    COMPILE_DEFINITIONS PATCHFEED_BLOSC2)
endif()

if(PATCHFEED_DICOM)
  set_source_files_properties(dicom/dicom.cc PROPERTIES COMPILE_DEFINITIONS PATCHFEED_DICOM)
endif()
