# Reading a spec, which clients do too.
find_package(yaml-cpp REQUIRED)
patchfeed_layer(spec
  SOURCES schema.cc spec_yaml.cc
  USES base proto
  LINKS ${YAML_CPP_LIBRARIES})

# Checking it and turning it into a job, for whoever opens the files.
add_library(patchfeed_job_spec STATIC catalog_keys.cc job_from_spec.cc parts.cc sampler_keys.cc transform_keys.cc)
target_link_libraries(patchfeed_job_spec PUBLIC patchfeed_spec patchfeed_recipe PRIVATE patchfeed_wire)
