patchfeed_test(engine
  SOURCES fetcher_test.cc lookahead_test.cc scratch_pool_test.cc stream_test.cc
  LINKS patchfeed_server)
