pkg_check_modules(codecs REQUIRED IMPORTED_TARGET blosc libdeflate libisal liblz4 liblzf liblzma libzstd)
pkg_search_module(hdf5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)
pkg_check_modules(tiff REQUIRED IMPORTED_TARGET expat libtiff-4>=4.5)
find_package(BZip2 REQUIRED)
find_package(nlohmann_json REQUIRED)

patchfeed_layer(formats
  SOURCES
    chunked_volume.cc codecs.cc decompress.cc dense_volume.cc element.cc foreign.cc format.cc formats.cc
    gzip.cc header_memory.cc text_fields.cc text_header.cc unpacker.cc volume.cc
    metaimage.cc mrc.cc nifti.cc npy.cc npz.cc nrrd.cc
    hdf5/dataset_pool.cc hdf5/dataset_volume.cc hdf5/filters.cc hdf5/hdf5.cc hdf5/library.cc hdf5/listing.cc
    hdf5/metadata.cc hdf5/other_files.cc
    tiff/geotags.cc tiff/ome.cc tiff/series.cc tiff/series_volume.cc tiff/tiff.cc tiff/tiff_file.cc
    zarr/array_volume.cc zarr/chunk_files.cc zarr/document.cc zarr/metadata.cc zarr/zarr.cc
  USES cache
  LINKS PkgConfig::codecs PkgConfig::hdf5 PkgConfig::tiff BZip2::BZip2 nlohmann_json::nlohmann_json)
set_source_files_properties(codecs.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
