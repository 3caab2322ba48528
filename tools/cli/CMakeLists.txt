find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)

set(spec_proto ${PROJECT_SOURCE_DIR}/proto/patchfeed/v1/spec.proto)
add_custom_command(
  OUTPUT spec_descriptor.inc
  COMMAND ${PROTOC} --experimental_allow_proto3_optional -I${PROJECT_SOURCE_DIR}/proto --include_source_info
          --descriptor_set_out=spec_descriptor.bin ${spec_proto}
  COMMAND ${CMAKE_COMMAND} -DIN=spec_descriptor.bin -DOUT=spec_descriptor.inc -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${spec_proto} embed.cmake)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(patchfeed_cli ${sources} ${CMAKE_CURRENT_BINARY_DIR}/spec_descriptor.inc)
set_target_properties(patchfeed_cli PROPERTIES OUTPUT_NAME patchfeed)
target_include_directories(patchfeed_cli SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(patchfeed_cli PRIVATE
  patchfeed_inspection patchfeed_engine patchfeed_job_spec patchfeed_client patchfeed_cuda patchfeed_wire
  CLI11::CLI11 nlohmann_json::nlohmann_json PNG::PNG)
# Parsing flags and printing are slow to optimise, and quick to run.
set_source_files_properties(array_report.cc check.cc doctor.cc init.cc main.cc plan.cc preview.cc schema.cc split.cc top.cc
  PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(doctor.cc PROPERTIES COMPILE_DEFINITIONS
  "HAS_DICOM=$<BOOL:${PATCHFEED_DICOM}>;HAS_OPENSLIDE=$<BOOL:${PATCHFEED_OPENSLIDE}>;HAS_BLOSC2=$<BOOL:${PATCHFEED_BLOSC2}>")
install(TARGETS patchfeed_cli)
