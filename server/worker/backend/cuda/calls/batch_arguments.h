// What the host passes to the kernels of batches.cu. NVRTC compiles this too, with no headers.
#pragma once

namespace weft::cuda {

constexpr int kSyrkTile = 32;

// The launch has a block for each tile of each result.
struct SyrkBatchArguments {
  void* const* a = nullptr;
  void* const* c = nullptr;
  int order = 0;
  int terms = 0;
  bool transposed = false;
  bool upper = false;
  double factors[2] = {};          // Alpha and beta.
  const void* factors_at[2] = {};  // If not null, these point to the factors instead.
};

// The triangle of the largest matrix fits in a block's shared memory.
constexpr int kMaxPotrfBatchOrder = 96;

// potrf_batch has a block for each matrix. first_failure, one block, follows it.
struct PotrfBatchArguments {
  void* const* a = nullptr;
  int count = 0;
  int order = 0;
  bool upper = false;
  int* failures = nullptr;  // For each matrix, 0 or one more than the row at which it stopped.
  int* failure = nullptr;   // Receives the first nonzero element of `failures`.
};

}  // namespace weft::cuda
