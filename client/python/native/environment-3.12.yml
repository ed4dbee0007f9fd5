# The headers with which the extension is built for Python 3.12 and later.
name: weft-python3.12
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - nanobind=2.12
