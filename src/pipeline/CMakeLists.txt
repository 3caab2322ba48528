find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)
patchfeed_layer(pipeline
  SOURCES
    augment.cc collator.cc columns.cc composer.cc dataset_statistics.cc feeder.cc field.cc gather.cc job.cc lookout.cc
    normalizer.cc statistics_file.cc workers.cc workspace.cc
  USES sampling transform
  LINKS TBB::tbb nlohmann_json::nlohmann_json)
