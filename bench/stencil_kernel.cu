// One task of the stencil: a block of 128 threads. Every runner compiles this same text.
__global__ void stencil(const unsigned* left, const unsigned* middle, const unsigned* right,
                        unsigned* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = 3 * left[i] + 5 * middle[i] + 7 * right[i] + 1;
}
