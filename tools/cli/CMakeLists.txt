find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(patchfeed_cli convert.cc inspect.cc main.cc progress_bar.cc)
set_target_properties(patchfeed_cli PROPERTIES OUTPUT_NAME patchfeed)
target_link_libraries(patchfeed_cli PRIVATE patchfeed_io CLI11::CLI11 nlohmann_json::nlohmann_json)
install(TARGETS patchfeed_cli)
