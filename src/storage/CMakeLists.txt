pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
patchfeed_layer(storage
  SOURCES
    block_cache.cc bus_errors.cc cache_folder.cc chunk_store.cc disk_cache.cc file.cc forecast.cc gzip.cc
    huge_pages.cc reader.cc roots.cc stamp.cc work_buffer.cc
  USES core
  LINKS PkgConfig::isal)
