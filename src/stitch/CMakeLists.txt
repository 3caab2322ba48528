pkg_check_modules(writers REQUIRED IMPORTED_TARGET blosc libdeflate libtiff-4 libzstd zlib)
pkg_search_module(hdf5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)
find_package(nlohmann_json REQUIRED)

patchfeed_layer(stitch
  USES formats kernels
  LINKS PkgConfig::writers PkgConfig::hdf5 nlohmann_json::nlohmann_json)
