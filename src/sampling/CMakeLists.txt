patchfeed_layer(sampling USES catalog)
