patchfeed_layer(sampling
  SOURCES centers.cc dense.cc locality.cc sampler.cc uniform.cc
  USES dataset)
