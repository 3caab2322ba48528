patchfeed_layer(wire
  SOURCES address.cc messages.cc ring.cc secrets.cc
  USES base proto spec)
