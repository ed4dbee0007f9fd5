// Types shared by the host and the back end's own kernels. NVRTC compiles this too, so it includes
// nothing.
#pragma once

namespace weft::cuda::device {

using U32 = unsigned;
using U64 = unsigned long long;

// Each execution queue has one word of host memory that records the first step to fail. It is 0, or
// has a value in the high half and the step's number plus one in the low half.
struct FailureSite {
  U64* word;
  U32 step;
};
constexpr U32 kDeviceLaunchStep = 0xFFFFFFFE;

struct StridedRows {
  char* first;
  U64 strides[3];
};

struct RowShape {
  U64 width;
  U64 counts[3];
  U32 unit;  // A power of two, at most 16, that divides every address and size.
};

struct CopyArguments {
  RowShape shape;
  StridedRows from;
  StridedRows to;
};

struct FillArguments {
  RowShape shape;
  StridedRows to;
  const char* element;
  U64 element_bytes;
};

// One copy or fill of a WeftMoves launch. The blocks with the same blockIdx.y carry it out.
struct MoveRow {
  CopyArguments copy;
  U64 period;        // If nonzero, each row repeats this many bytes from the start of the source.
  const U64* guard;  // Unless it is null, the row does nothing while this is 0.
};

struct VerifyArguments {
  enum Test : U32 { kEqual, kIntact, kWritten } test;
  unsigned char first_poison;
  unsigned char second_poison;
  const unsigned char* a;
  const unsigned char* b;
  U64 elements;
  U64 element_bytes;
  FailureSite failure;
};

struct ReportArguments {
  const int* value;
  FailureSite failure;
};

// In device memory: what WeftCountCompletion stores next.
struct CompletionCounterState {
  U32* word;
  U32 value;
};

struct DeviceLaunchArguments {
  void* graph;
  FailureSite failure;
};

// An instruction of a driven segment, with its addresses and parameters resolved.
struct Operation {
  enum Kind : U32 {
    kRun,  // `index` is its case, `value` the bytes that it copies, `handle` that of its own loop.
    kRunThatMayFail,
    kResetCounter,
    kJumpIfCounted,  // `value` is the count.
    kJumpIfClear,    // `value` is the mask.
    kJump,
    kNextPass,
    kEmit,  // `value` is the size.
    kStop,
  } kind;
  U32 index;  // A loop counter's number, unless the kind says otherwise.
  U32 target;
  bool has_own_loop;
  U64 value;
  union {
    const char* address;
    U64 handle;
  };
};

// An emit in the ring is one cell that starts with its instruction's number, and then its bytes.
constexpr U64 kRingCell = 16;
constexpr U64 kRingBytes = 1 << 20;

// In device memory. The host sets it before each launch.
struct ControlState {
  U32 next;
  bool stopped;
  bool may_have_failed;
  U64 bytes_copied;
  U64 ring_written;
  U64 ring_read;  // As last read from the mailbox.
  U64 lease;      // As last read from the mailbox.
  U64 lease_changed_at;
  U64 lease_seen_at;
  // The rest describes the simple loop that is running.
  U64 iteration_began_at;
  U32 short_passes;  // How many passes in a row have been short.
  // If nonzero, the next Run takes this switch case, whose `while` node has unrolled_handle.
  U32 unrolled_case;
  U64 unrolled_handle;
};

// In host memory.
struct Mailbox {
  // The host keeps changing this while it wants the segment to go on, and makes it 0 to stop it.
  // Some driver calls wait for the whole device, and would otherwise wait for a loop to end.
  U64 lease;
  U64 ring_read;
  alignas(64) U64 ring_written;
  // The instruction at which the device stopped.
  U32 next;
  U64 bytes_copied;
};

constexpr U32 kControlThreads = 128;
constexpr U32 kNoCase = 0xFFFFFFFF;

struct ControlArguments {
  ControlState* state;
  long long* counters;
  const Operation* operations;
  U32 begin;
  U32 end;
  U32 counter_count;
  U32 case_count;
  Mailbox* mailbox;
  long long* reported_counters;
  char* ring;
  const U64* failure;
  U64 loop;      // The handle of the loop that this kernel is directly in.
  U64 choice;    // The handle of the switch.
  U32 own_case;  // If `loop` is a block's own loop, that block's case; otherwise kNoCase.
};

// See repeater.h. Unrolling starts after a few passes, so that short loops pay for no idle
// launches.
constexpr U32 kUnrolledPasses = 12;
constexpr U32 kPassesBeforeUnrolling = 4;

// A chained launch runs if the word has a bit of the mask set.
// server/compiler/prelude/cuda/chained.h reads it.
struct Predicate {
  const U64* word;
  U64 mask;
  U64* verdict;  // Unless null, receives 1 if the launch runs and 0 if not.
};

// A simple loop, in device memory. The host sets it before each launch.
struct Loop {
  Predicate by_flag;  // Its word is null if the loop is only counted.
  Predicate by_verdict;
  long long limit;
  // Whether the current pass runs. The flag can't tell, since it may change during a pass. The
  // verdict has its own cache line, because a chain prefetches tables with non-coherent loads.
  char before[128];
  U64 verdict;
  char after[128];
};

struct OpenArguments {
  Loop* loop;
  long long* counter;
};

struct RepeatArguments {
  ControlState* state;
  long long* counters;
  const Mailbox* mailbox;
  U64 handle;         // The handle of the loop that this kernel is directly in.
  U32 unrolled_case;  // The switch case of this loop's unrolled body, or 0.
  U64 unrolled_handle;
  const Loop* loop;
  U32 counter;
  U32 head;
  U32 uncounted_passes;
  bool ends_unrolled_body;
  U64 bytes_copied;  // By one pass; 0 for a loop that can be unrolled.
};

}  // namespace weft::cuda::device
