// What the host passes to the kernels of the .cu files here. NVRTC compiles this too, with no
// headers.
#pragma once

namespace weft::cuda {

constexpr int kCallThreads = 256;  // In every block.

struct ScaleArguments {
  void* values = nullptr;
  long count = 0;
  double factor = 0;
  const void* factor_at = nullptr;  // If not null, this has the factor.
  long triangle_order = 0;          // If not 0, only a triangle of this square matrix changes.
  bool upper = false;
};

// Reports the first diagonal element that isn't positive, unless a failure is already recorded.
struct DiagonalArguments {
  const void* matrix = nullptr;
  long order = 0;
  int* failure = nullptr;
};

constexpr int kTransposeTile = 32;

// The transpose is in place, with a block for each tile.
struct TransposeArguments {
  void* matrix = nullptr;
  long order = 0;
};

constexpr int kBadColumn = 1;
constexpr int kBadRowStart = 2;

// check_csr copies the indices, and reports one of the failures above if the matrix is malformed.
// After mend_csr the copies describe a valid matrix, whatever the originals held.
struct CsrArguments {
  const void* row_start = nullptr;
  const void* column = nullptr;
  long rows = 0;
  long columns = 0;
  long entries = 0;
  void* sound_row_start = nullptr;
  void* sound_column = nullptr;
  int* failure = nullptr;
};

enum class ScanOperator : int { kSum, kProduct, kMin, kMax };

// An odd count keeps the threads on different banks of shared memory.
constexpr int kScanItemsPerThread = 9;
constexpr int kScanTile = kCallThreads * kScanItemsPerThread;

// Each block scans a tile of x. y may be the same array as x.
struct ScanArguments {
  const void* x = nullptr;
  long count = 0;
  ScanOperator op = ScanOperator::kSum;
  void* totals = nullptr;         // If not null, receives each tile's total, and y is not written.
  const void* carries = nullptr;  // The scanned totals, if there are several tiles.
  void* y = nullptr;
};

constexpr int kSortDigits = 256;
constexpr int kSortWarps = kCallThreads / 32;

// One pass of a radix sort, by byte `pass` of the keys. Each warp has a chunk of them.
struct SortArguments {
  const void* keys = nullptr;
  const void* values = nullptr;
  void* sorted_keys = nullptr;
  void* sorted_values = nullptr;
  unsigned long* counts = nullptr;  // By digit, then by chunk. They are scanned before the move.
  long count = 0;
  long chunk_size = 0;  // A multiple of 32.
  long chunks = 0;
  int pass = 0;
  int value_bytes = 0;
};

}  // namespace weft::cuda
