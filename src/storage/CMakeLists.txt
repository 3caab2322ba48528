pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
patchfeed_layer(storage
  SOURCES block_cache.cc disk_cache.cc file.cc gzip.cc reader.cc roots.cc
  USES core
  LINKS PkgConfig::isal)
