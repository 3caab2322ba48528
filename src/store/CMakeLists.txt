patchfeed_layer(store
  SOURCES file_store.cc memory_store.cc roots.cc store.cc watchdog.cc
  USES base)
