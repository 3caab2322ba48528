# The driver is loaded at run time, so building needs no CUDA toolkit, and one build runs with or without a GPU.
patchfeed_layer(cuda LINKS Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(patchfeed_cuda PUBLIC ${PROJECT_SOURCE_DIR}/include)
