patchfeed_layer(wire USES base proto spec)
