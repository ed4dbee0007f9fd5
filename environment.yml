# What building, running and testing Weft needs. ./dev creates it in the user's cache directory.
name: weft
channels:
  - conda-forge
  - nodefaults
dependencies:
  - bazel=7.7.1
  - gxx=14.4
  - patchelf=0.19
  - mold=2.40
  - libgrpc=1.78
  - libprotobuf=6.33
  - libprotobuf-static=6.33
  - spdlog=1.17
  - gtest=1.17
  - gmock=1.17
  - rapidcheck=2023.4.13
  - cli11=2.7
  - yaml-cpp=0.8
  - nlohmann_json=3.12
  - cereal=1.3
  - libboost-devel=1.91
  - tbb-devel=2023.1
  - gperftools=2.18
  - openblas=0.3.34
  - eigen=5.0
  - libseccomp=2.6
  - libsqlite=3
  - libzip=1
  - zlib=1
  - prometheus-cpp=1.3
  - cuda-version=13.0
  - cuda-nvrtc-dev
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvtx-dev
