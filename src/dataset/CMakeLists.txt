patchfeed_layer(dataset
  SOURCES catalog.cc discovery.cc mask_index.cc mask_scan.cc source.cc
  USES formats transform)
