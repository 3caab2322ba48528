pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
patchfeed_layer(catalog USES formats kernels LINKS PkgConfig::utf8proc)
