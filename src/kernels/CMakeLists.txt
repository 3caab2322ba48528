pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
patchfeed_layer(kernels
  USES base
  LINKS PkgConfig::hwy)
