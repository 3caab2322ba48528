find_package(nlohmann_json REQUIRED)

patchfeed_layer(inspection
  SOURCES
    array_files.cc array_statistics.cc check.cc class_shares.cc dataset_json.cc evenness.cc layout.cc
    name_patterns.cc pinned_deal.cc read_cost.cc starter.cc value_checks.cc value_tally.cc
  USES stitch recipe
  LINKS nlohmann_json::nlohmann_json)
