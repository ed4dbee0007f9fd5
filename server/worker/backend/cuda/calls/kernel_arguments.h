// What the host passes to the kernels of the .cu files here. NVRTC compiles this too, with no
// headers.
#pragma once

namespace weft::cuda {

constexpr int kCallThreads = 256;  // In every block.

enum class Triangle : int { kBoth, kLower, kUpper };

// Multiplies a stack of row-major matrices by a factor, and adds a bias to each row. With a factor
// of 0 the old values are ignored.
struct FinishArguments {
  void* values = nullptr;
  long matrices = 1;
  long rows = 0;
  long columns = 0;
  long matrix_stride = 0;
  long row_stride = 0;
  const void* bias = nullptr;
  Triangle triangle = Triangle::kBoth;
  double factor[2] = {1, 0};        // Its real and imaginary parts.
  const void* factor_at = nullptr;  // If not null, this has the factor.
};

// Copies complex numbers, and multiplies them by a real one. `from` may be `to`.
struct SpectrumArguments {
  const void* from = nullptr;
  void* to = nullptr;
  long count = 0;
  double factor = 1;
  // With a rank, the last dimension is half of a real transform of this length. The planes that are
  // their own mirror images are then made symmetric, as cuFFT needs and NumPy assumes.
  int rank = 0;
  long length = 0;
  long shape[8] = {};
  unsigned axes = 0;
};

// Sets a dense, column-major matrix from another.
struct ExtractArguments {
  const void* from = nullptr;
  long row_stride = 1;  // Of `from`.
  long column_stride = 0;
  long rows_given = 0;  // Rows beyond these are 0.
  void* to = nullptr;
  long rows = 0;
  long columns = 0;
  Triangle triangle = Triangle::kBoth;  // Of `to`. The rest is 0.
  bool conjugates = false;
  // If not null, each row is divided by its one of these, or is 0 where that is at most the
  // cutoff's share of the first.
  const void* singular_values = nullptr;
  double cutoff = 0;
};

// Looks at a dense, column-major matrix, and sets a word to 1 if it finds what it looks for.
struct InspectArguments {
  const void* matrix = nullptr;
  long rows = 0;
  long columns = 0;
  Triangle triangle = Triangle::kBoth;
  int* found = nullptr;
  double cutoff = 0;  // For find_small_pivot, as a share of the diagonal's largest.
};

// Lists the address of each matrix of two stacks, the first's and then the second's.
struct AddressArguments {
  char* firsts[2] = {};
  long bytes[2] = {};
  long count = 0;
  void** addresses = nullptr;
};

constexpr int kMaxMoveLoops = 9;
constexpr int kMoveTile = 64;  // For units of over 4 bytes it is half as large.

// Nested loops over units, the outermost first, with strides in bytes. move_tiles takes the last
// two a tile at a time: the source is dense in the first of them, and the target in the second.
struct MoveArguments {
  const char* from = nullptr;
  char* to = nullptr;
  long count = 0;  // Of units, or of tiles.
  int loops = 0;
  long counts[kMaxMoveLoops] = {};
  long from_strides[kMaxMoveLoops] = {};
  long to_strides[kMaxMoveLoops] = {};
};

constexpr int kSelectWarps = kCallThreads / 32;
constexpr int kSelectRounds = 8;  // A warp takes so many rows a lane at once.

// Each warp has a chunk of the rows.
struct SelectArguments {
  const char* x = nullptr;
  const void* keep = nullptr;
  char* y = nullptr;
  void* count = nullptr;
  long rows = 0;
  long room = 0;
  long chunk_size = 0;
  long* block_counts = nullptr;
  long* warp_counts = nullptr;
  int* failure = nullptr;
  int row_units = 0;
  int keep_bytes = 0;
  int count_bytes = 0;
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
