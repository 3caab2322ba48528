patchfeed_layer(stitch USES formats kernels)
