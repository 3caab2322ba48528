pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
patchfeed_layer(transform
  SOURCES converter.cc placement.cc scalar_kernels.cc simd_kernels.cc
  USES core
  LINKS PkgConfig::hwy)
