patchfeed_layer(store USES base)
