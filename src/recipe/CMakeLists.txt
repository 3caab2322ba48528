find_package(nlohmann_json REQUIRED)
patchfeed_layer(recipe
  USES sampling kernels
  LINKS nlohmann_json::nlohmann_json)
