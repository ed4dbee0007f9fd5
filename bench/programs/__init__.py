"""Plain CUDA programs, by group. Each group's kernels are in the .cu file of its name."""
