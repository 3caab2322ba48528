find_package(nlohmann_json REQUIRED)

patchfeed_layer(inspection
  USES stitch recipe
  LINKS nlohmann_json::nlohmann_json)
