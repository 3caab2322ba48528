patchfeed_layer(formats
  SOURCES dense_volume.cc formats.cc nifti.cc npy.cc volume.cc
  USES storage)
