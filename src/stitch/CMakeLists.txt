pkg_check_modules(writers REQUIRED IMPORTED_TARGET blosc libdeflate libtiff-4 libzstd zlib)
pkg_search_module(hdf5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)
find_package(nlohmann_json REQUIRED)

patchfeed_layer(stitch
  SOURCES
    array_writer.cc raw_file.cc shared_zarr.cc staging.cc tiles.cc
    hdf5_writer.cc nifti_writer.cc npy_writer.cc tiff_writer.cc zarr_codec.cc zarr_writer.cc
    canvas.cc grid_stitcher.cc paged_array.cc prediction.cc render.cc source_grid.cc stitch_checks.cc
  USES formats kernels
  LINKS PkgConfig::writers PkgConfig::hdf5 nlohmann_json::nlohmann_json)
