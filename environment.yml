# Everything that tools/demo, tools/test and `pip install .` need, on any x86-64 Linux with glibc 2.28, without root.
#   conda env create --file environment.yml && conda activate patchfeed
name: patchfeed
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The toolchain. What it builds runs on glibc 2.28, whatever the builder has.
  - ccache
  - cmake>=3.22
  - gcc_linux-64=13
  - gxx_linux-64=13
  - ninja
  - pip
  - pkg-config
  - python>=3.11,<3.14
  - sysroot_linux-64=2.28
  # The libraries. conda/recipe.yaml has the same.
  - blosc
  - bzip2
  - c-blosc2
  - cli11
  - dlpack
  - expat
  - fmt<12.2  # whose core.h no longer has format()
  - hdf5=*=nompi*
  - isa-l
  - libcurl
  - libdeflate
  - libgrpc<1.84  # server/main.cc needs a switch of its own, which a later one may drop
  - libhwy
  - libiconv
  - libitk-devel  # for its GDCM, since the package gdcm has no headers
  - libjpeg-turbo
  - liblzf
  - liblzma-devel
  - libpng
  - libprotobuf
  - libtiff
  - libutf8proc
  - lz4-c
  - nlohmann_json
  - openjpeg
  - openslide
  - openssl
  - prometheus-cpp
  - spdlog>=1.14
  - tbb-devel
  - xxhash
  - yaml-cpp
  - zlib
  - zstd
  # For the tests.
  - gmock
  - gtest
  - nss_wrapper
  - procps-ng
  - rapidcheck
