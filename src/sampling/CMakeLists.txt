patchfeed_layer(sampling
  SOURCES centers.cc dense.cc grid.cc groups.cc locality.cc points.cc sampler.cc shard.cc targeted.cc uniform.cc whole.cc
  USES catalog)
target_sources(patchfeed_sampling PRIVATE point_sampler.cc)
