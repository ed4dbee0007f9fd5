# The headers with which the extension is built for Python 3.10.
name: weft-python3.10
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - nanobind=2.12
