# Linters, and the tools that only tests use. ./dev creates it when first needed.
name: weft-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1
  - clang-22=22.1 # the sanitizers, libFuzzer, and the built-in headers that clang-tidy reads
  - buildifier=8.5
  - ruff=0.16
  - shellcheck=0.11
  - mypy=2.3
  - python=3.11
  - grpcurl=1.9
  - buf=1.66
  # The Python client, and the tests that use it.
  - numpy=2
  - scipy=1
  - grpcio=1
  - protobuf=6
  - ray-core=2.54
  - pip
  - setuptools
  - pytest=9
  - pytest-timeout
  - pytest-xdist
  - jsonschema=4
  - pyyaml=6
  - cryptography
  - types-protobuf
  - types-pyyaml
  - types-setuptools
  - mypy-protobuf
