find_package(TBB REQUIRED)
patchfeed_layer(engine
  USES recipe
  LINKS TBB::tbb)
