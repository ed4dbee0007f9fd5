# The headers with which the extension is built for Python 3.11.
name: weft-python3.11
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - nanobind=2.12
