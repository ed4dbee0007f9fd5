# Linters, and the tools that only tests use. ./dev creates it when first needed.
name: weft-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1
  - clang-22=22.1 # for the built-in headers that clang-tidy reads
  - buildifier=8.5
  - ruff=0.16
  - shellcheck=0.11
  - mypy=2.3
  - python=3.11
  - grpcurl=1.9
