find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(patchfeed_cli bench.cc cache.cc convert.cc dump.cc inspect.cc main.cc open_stream.cc progress_bar.cc run.cc stats.cc)
set_target_properties(patchfeed_cli PROPERTIES OUTPUT_NAME patchfeed)
target_link_libraries(patchfeed_cli PRIVATE patchfeed_io patchfeed_server patchfeed_dataset patchfeed_client patchfeed_cuda patchfeed_wire CLI11::CLI11 nlohmann_json::nlohmann_json)
install(TARGETS patchfeed_cli)
