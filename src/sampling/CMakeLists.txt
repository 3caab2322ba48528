patchfeed_layer(sampling
  SOURCES centers.cc dense.cc sampler.cc uniform.cc
  USES dataset)
