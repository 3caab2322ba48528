find_package(yaml-cpp REQUIRED)
patchfeed_layer(wire
  SOURCES address.cc messages.cc ring.cc schema.cc secrets.cc spec_yaml.cc
  USES core proto
  LINKS ${YAML_CPP_LIBRARIES})
