patchfeed_layer(cache
  SOURCES
    block_cache.cc build_queue.cc bus_errors.cc cache_folder.cc chunk_store.cc disk_cache.cc disk_copy.cc fetcher.cc
    file.cc file_table.cc forecast.cc io_threads.cc orphan_sweeper.cc read_plan.cc reader.cc seen_files.cc stamp.cc
    version_table.cc work_buffer.cc
  USES base store)
