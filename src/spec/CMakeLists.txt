# Reading a spec, which clients do too.
find_package(yaml-cpp REQUIRED)
patchfeed_layer(spec
  SOURCES schema.cc spec_yaml.cc
  USES base proto
  LINKS ${YAML_CPP_LIBRARIES})

# Checking it and turning it into a job, for whoever opens the files.
file(GLOB keys CONFIGURE_DEPENDS *_keys.cc)
add_library(patchfeed_job_spec STATIC job_from_spec.cc parts.cc ${keys})
target_link_libraries(patchfeed_job_spec PUBLIC patchfeed_spec patchfeed_recipe PRIVATE patchfeed_wire)
