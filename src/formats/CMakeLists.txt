pkg_check_modules(codecs REQUIRED IMPORTED_TARGET blosc libdeflate libisal liblz4 liblzf liblzma libzstd)
pkg_search_module(hdf5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)
find_package(BZip2 REQUIRED)

patchfeed_layer(formats
  SOURCES
    chunked_volume.cc codecs.cc decompress.cc dense_volume.cc formats.cc text_fields.cc unpacker.cc volume.cc
    nifti.cc npy.cc
    hdf5/dataset_pool.cc hdf5/dataset_volume.cc hdf5/filters.cc hdf5/hdf5.cc hdf5/library.cc hdf5/metadata.cc
    hdf5/other_files.cc
  USES storage
  LINKS PkgConfig::codecs PkgConfig::hdf5 BZip2::BZip2)
set_source_files_properties(codecs.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
