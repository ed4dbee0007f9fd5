# What only the benchmarks and the GPU kit need: nvcc, and CUDASTF (in cccl).
name: weft-bench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.0
  - cuda-nvcc=13.0
  - cccl=3.2
  - gxx_linux-64=14.4
  - xz=5.8
