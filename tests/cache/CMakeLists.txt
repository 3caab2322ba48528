patchfeed_test(cache
  SOURCES block_cache_test.cc cutout_choice_test.cc disk_cache_test.cc fetcher_test.cc storage_test.cc
  LINKS patchfeed_cache)
