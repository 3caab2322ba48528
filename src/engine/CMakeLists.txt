find_package(TBB REQUIRED)
patchfeed_layer(engine
  SOURCES lookahead.cc scheduler.cc scratch_pool.cc sizing.cc stream.cc task.cc worker_crew.cc workers.cc
  USES recipe
  LINKS TBB::tbb)
