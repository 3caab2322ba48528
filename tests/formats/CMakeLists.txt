patchfeed_test(formats SOURCES npy_test.cc LINKS patchfeed_formats)
