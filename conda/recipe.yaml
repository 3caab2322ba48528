# From the repository's root: rattler-build build --recipe conda/recipe.yaml --channel conda-forge
# variants.yaml chooses the compiler and Python.
context:
  version: "0.2.0"

package:
  name: patchfeed
  version: ${{ version }}

source:
  path: ..

build:
  number: 0
  skip: not linux
  script: ${{ PYTHON }} -m pip install . --no-deps --no-build-isolation --config-settings wheel.py-api=
  python:
    entry_points:
      - patchfeed = patchfeed_launcher:cli
      - patchfeedd = patchfeed_launcher:daemon

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.22
    - ninja
    - pkg-config
  host:
    - nanobind >=3.1,<4
    - pip
    - python
    - scikit-build-core >=1.2
    # The libraries of environment.yml.
    - blosc
    - bzip2
    - c-blosc2
    - cli11
    - dlpack
    - expat
    - fmt <12.2
    - hdf5 * nompi*
    - isa-l
    - libcurl
    - libdeflate
    - libgrpc <1.84
    - libhwy
    - libiconv
    - libitk-devel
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
    - spdlog >=1.14
    - tbb-devel
    - xxhash
    - yaml-cpp
    - zlib
    - zstd
  run:
    - numpy >=1.24
    - python

tests:
  - python:
      imports:
        - patchfeed
  - script:
      - patchfeed doctor
      - patchfeedd --version

about:
  summary: Streams training patches out of volumes far larger than RAM
  license: Apache-2.0
  license_file: LICENSE
