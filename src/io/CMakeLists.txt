patchfeed_layer(io
  SOURCES export_npy.cc npy_writer.cc
  USES formats transform)
