pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
patchfeed_layer(kernels
  SOURCES
    converter.cc displacement.cc float_kernels.cc intensity.cc placement.cc resampler.cc scalar_kernels.cc
    simd_kernels.cc summary.cc value_map.cc
  USES base
  LINKS PkgConfig::hwy)
