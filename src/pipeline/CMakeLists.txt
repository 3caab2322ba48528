find_package(TBB REQUIRED)
patchfeed_layer(pipeline
  SOURCES feeder.cc gather.cc job.cc workers.cc
  USES sampling transform
  LINKS TBB::tbb)
