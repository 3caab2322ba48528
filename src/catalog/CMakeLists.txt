patchfeed_layer(catalog USES formats kernels)
