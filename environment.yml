# Everything that building, testing and running probe needs. `./dev` creates it.
name: probe
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Libraries
  - python=3.13
  - pytorch=2.14.*=cpu*
  - libgrpc=1.83
  - libprotobuf=7.35
  - libabseil=20260526
  - rocksdb=11.8
  - openssl=3
  - zlib
  - libcurl=8
  - libiconv
  - libdeflate=1
  - libzip=1.11
  - libhwy=1.4
  - xxhash=0.8
  - cli11=2.7
  - nlohmann_json=3.12
  - yaml-cpp=0.8
  - pugixml=1.15
  - prometheus-cpp=1.3
  - cpp-httplib=0.43
  - pybind11=3
  - numpy=2
  # Build. clang-tidy reuses the compiler's precompiled headers, so their versions must match.
  - cxx-compiler
  - clangxx=22.1.0
  - clang-tools=22.1.0
  - lld=22
  - cmake=4
  - ninja
  - ccache
  - patchelf
  - typescript=5.9
  # Checks and examples
  - gtest=1.17
  - gmock=1.17
  - pytest=9
  - pytest-xdist=3
  - openpyxl=3.1
  - pandas
  - pandas-stubs
  - matplotlib-base=3
  - playwright-python=1
  - ruff=0.16
  - mypy=1.20
  - grpcurl
  - transformers=5.9
  - accelerate=1
  - lightning=2
  - pip
