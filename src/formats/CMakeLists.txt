pkg_check_modules(codecs REQUIRED IMPORTED_TARGET blosc libdeflate libisal liblz4 liblzf liblzma libzstd)
pkg_search_module(hdf5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)
pkg_check_modules(tiff REQUIRED IMPORTED_TARGET expat libtiff-4>=4.5)
find_package(BZip2 REQUIRED)
find_package(nlohmann_json REQUIRED)

patchfeed_layer(formats
  USES cache
  LINKS PkgConfig::codecs PkgConfig::hdf5 PkgConfig::tiff BZip2::BZip2 nlohmann_json::nlohmann_json)
set_source_files_properties(codecs.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
