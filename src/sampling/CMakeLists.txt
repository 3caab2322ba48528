patchfeed_layer(sampling
  SOURCES centers.cc dense.cc grid.cc locality.cc sampler.cc shard.cc uniform.cc
  USES dataset)
