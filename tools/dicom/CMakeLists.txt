add_executable(patchfeed-dicom frame.cc header.cc main.cc)
if(DEFINED ENV{CONDA_BUILD_SYSROOT})
  # conda-forge's GDCM comes without headers. ITK's module of it has them.
  find_package(ITK REQUIRED COMPONENTS ITKGDCM)
  target_link_libraries(patchfeed-dicom PRIVATE ${ITKGDCM_LIBRARIES})
  target_include_directories(patchfeed-dicom SYSTEM PRIVATE ${ITKGDCM_INCLUDE_DIRS})
else()
  # Not through find_package(GDCM), whose Debian files require GDCM's tools and its bindings for VTK too.
  find_path(GDCM_INCLUDE_DIR gdcmReader.h PATH_SUFFIXES gdcm-3.2 gdcm-3.1 gdcm-3.0 REQUIRED)
  foreach(library gdcmMSFF gdcmDSED gdcmCommon)
    find_library(${library}_LIBRARY ${library} REQUIRED)
    target_link_libraries(patchfeed-dicom PRIVATE ${${library}_LIBRARY})
  endforeach()
  target_include_directories(patchfeed-dicom SYSTEM PRIVATE ${GDCM_INCLUDE_DIR})
endif()
target_include_directories(patchfeed-dicom PRIVATE ${PROJECT_BINARY_DIR}/layers/formats)

# Whatever reads formats looks for it beside itself, in bin, or in ../bin.
add_dependencies(patchfeed_formats patchfeed-dicom)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/patchfeed)
file(CREATE_LINK ../../bin ${PROJECT_BINARY_DIR}/python/patchfeed/bin SYMBOLIC)
install(TARGETS patchfeed-dicom)
install(TARGETS patchfeed-dicom DESTINATION patchfeed/bin COMPONENT wheel EXCLUDE_FROM_ALL)
