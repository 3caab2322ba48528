find_package(nlohmann_json REQUIRED)
patchfeed_layer(recipe
  SOURCES
    augment.cc collator.cc columns.cc composer.cc dataset_statistics.cc field.cc gather.cc job.cc
    normalizer.cc statistics_file.cc workspace.cc
  USES sampling kernels
  LINKS nlohmann_json::nlohmann_json)
