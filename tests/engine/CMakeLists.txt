patchfeed_test(engine
  SOURCES lookahead_test.cc scratch_pool_test.cc stream_test.cc
  LINKS patchfeed_engine patchfeed_job_spec)
