pkg_check_modules(codecs REQUIRED IMPORTED_TARGET blosc libdeflate libisal liblz4 liblzf liblzma libzstd zlib)
pkg_check_modules(tiff REQUIRED IMPORTED_TARGET expat libjpeg libtiff-4>=4.5)
# Not through pkg-config: conda-forge's HDF5 1.14 has no file for it, and its ITK overwrites OpenJPEG's.
find_path(HDF5_INCLUDE_DIR hdf5.h PATH_SUFFIXES hdf5/serial REQUIRED)
find_library(HDF5_LIBRARY NAMES hdf5_serial hdf5 NAMES_PER_DIR REQUIRED)
find_path(OPENJPEG_INCLUDE_DIR openjpeg.h PATH_SUFFIXES openjpeg-2.6 openjpeg-2.5 REQUIRED)
find_library(OPENJPEG_LIBRARY openjp2 REQUIRED)
find_package(BZip2 REQUIRED)
find_package(PNG REQUIRED)
find_package(nlohmann_json REQUIRED)

patchfeed_layer(formats
  USES cache
  LINKS PkgConfig::codecs PkgConfig::tiff BZip2::BZip2 PNG::PNG nlohmann_json::nlohmann_json
    ${HDF5_LIBRARY} ${OPENJPEG_LIBRARY})
target_include_directories(patchfeed_formats SYSTEM PRIVATE ${HDF5_INCLUDE_DIR} ${OPENJPEG_INCLUDE_DIR})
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
