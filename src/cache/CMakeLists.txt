patchfeed_layer(cache USES base store)
