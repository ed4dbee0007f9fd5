// Follows a segment's instructions from one block to the next, and steers the conditional nodes of
//   while { control; switch { block | while { block; control } | ... } }
// A simple loop has lighter cases, while { block; repeat } and while { block; ...; block; repeat }.
#include "abi.h"

// The driver supplies it.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

namespace weft::cuda::device {
namespace {

// Reading host memory takes longer than all else in a pass.
constexpr U64 kNanosecondsBetweenLooks = 20'000;
constexpr U64 kLeaseNanoseconds = 10'000'000;
// A loop can't pause inside an unrolled body, so these limits keep one about as short as a slice.
constexpr U64 kLongestPassToUnroll = 20'000;
constexpr U64 kLongestUnrolledBody = kUnrolledPasses * kLongestPassToUnroll;

__device__ U64 Now() {
  U64 nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__device__ U64 ReadFromHost(const U64& word) { return static_cast<const volatile U64&>(word); }

__device__ U64 CellsOf(const Operation& emit) { return (emit.value + kRingCell - 1) / kRingCell; }

__device__ bool MustYield(const Mailbox& mailbox, ControlState& state) {
  const U64 now = Now();
  if (now - state.lease_seen_at < kNanosecondsBetweenLooks) return false;
  state.lease_seen_at = now;
  const U64 lease = ReadFromHost(mailbox.lease);
  if (lease != state.lease) {
    state.lease = lease;
    state.lease_changed_at = now;
  }
  return lease == 0 || now - state.lease_changed_at > kLeaseNanoseconds;
}

__device__ bool HasRoom(const ControlArguments& control, ControlState& state,
                        const Operation& emit) {
  const U64 end = state.ring_written + (1 + CellsOf(emit)) * kRingCell;
  if (end - state.ring_read > kRingBytes) {
    state.ring_read = ReadFromHost(control.mailbox->ring_read);
  }
  return end - state.ring_read <= kRingBytes;
}

// Advances to the next Run, or to the next Emit that fits in the ring. Returns null once stopped.
__device__ const Operation* Follow(const ControlArguments& control, ControlState& state) {
  while (!state.stopped && state.next != control.end) {
    const Operation& operation = control.operations[state.next - control.begin];
    bool jump = false;
    switch (operation.kind) {
      case Operation::kRun:
      case Operation::kRunThatMayFail:
        return &operation;
      case Operation::kEmit:
        if (HasRoom(control, state, operation)) return &operation;
        [[fallthrough]];
      case Operation::kStop:
        state.stopped = true;
        return nullptr;
      case Operation::kResetCounter:
        control.counters[operation.index] = 0;
        break;
      case Operation::kJumpIfCounted:
        jump = control.counters[operation.index] >= static_cast<long long>(operation.value);
        break;
      case Operation::kJumpIfClear:
        jump = (*reinterpret_cast<const U64*>(operation.address) & operation.value) == 0;
        break;
      case Operation::kNextPass:
        ++control.counters[operation.index];
        state.stopped = MustYield(*control.mailbox, state);
        [[fallthrough]];
      case Operation::kJump:
        jump = true;
        break;
    }
    state.next = jump ? operation.target : state.next + 1;
  }
  return nullptr;
}

__device__ void Steer(const ControlArguments& control, ControlState& state, const Operation* run) {
  const bool outermost = control.own_case == kNoCase;
  const bool take = run != nullptr && (outermost || run->index == control.own_case);
  if (take) {
    ++state.next;
    state.bytes_copied += run->value;
    state.may_have_failed = run->kind == Operation::kRunThatMayFail;
  } else {
    cudaGraphSetConditional(control.loop, 0);
  }
  if (!outermost) return;

  state.iteration_began_at = Now();
  state.short_passes = 0;
  if (take && state.unrolled_case != 0) {
    cudaGraphSetConditional(control.choice, state.unrolled_case);
    cudaGraphSetConditional(state.unrolled_handle, 1);
    state.unrolled_case = 0;
    return;
  }
  if (control.case_count > 0) {
    cudaGraphSetConditional(control.choice, take ? run->index : control.case_count);
  }
  if (take) {
    if (run->has_own_loop) cudaGraphSetConditional(run->handle, 1);
    return;
  }
  control.mailbox->next = state.next;
  control.mailbox->bytes_copied = state.bytes_copied;
  for (U32 i = 0; i < control.counter_count; ++i)
    control.reported_counters[i] = control.counters[i];
}

__device__ bool FlagIsSet(const Loop& loop) {
  return loop.by_flag.word == nullptr || (*loop.by_flag.word & loop.by_flag.mask) != 0;
}

}  // namespace

// Runs between two passes of an unrolled body.
extern "C" __global__ void WeftOpenPass(OpenArguments open) {
  const long long passes = *open.counter;
  const bool runs = FlagIsSet(*open.loop);
  open.loop->verdict = runs;
  *open.counter = passes + runs;
}

// Ends an iteration of a simple loop's `while` node. After the last one, WeftControl continues from
// the loop's head. Once the flag is clear, the counter no longer matters.
extern "C" __global__ void WeftRepeat(RepeatArguments repeat) {
  ControlState state = *repeat.state;
  const Loop loop = *repeat.loop;
  const long long passes = repeat.counters[repeat.counter] + repeat.uncounted_passes;
  const long long left = FlagIsSet(loop) ? loop.limit - passes : 0;
  state.stopped = left > 0 && MustYield(*repeat.mailbox, state);
  bool again = left > 0 && !state.stopped;

  const U64 now = Now();
  const U64 took = now - state.iteration_began_at;
  state.iteration_began_at = now;
  if (repeat.ends_unrolled_body) {
    again = again && left >= kUnrolledPasses && took <= kLongestUnrolledBody;
  } else if (again && repeat.unrolled_case != 0) {
    state.short_passes = took <= kLongestPassToUnroll ? state.short_passes + 1 : 0;
    if (state.short_passes >= kPassesBeforeUnrolling && left >= kUnrolledPasses) {
      state.unrolled_case = repeat.unrolled_case;
      state.unrolled_handle = repeat.unrolled_handle;
      again = false;
    }
  }
  if (again) {
    state.bytes_copied += repeat.bytes_copied;
  } else {
    state.next = repeat.head;
    cudaGraphSetConditional(repeat.handle, 0);
  }
  repeat.counters[repeat.counter] = passes;
  *repeat.state = state;
}

// The first thread follows the instructions; the others help to copy emits.
extern "C" __global__ void WeftControl(ControlArguments control) {
  __shared__ const Operation* emit;
  __shared__ U64 emit_at;
  const bool decides = threadIdx.x == 0;
  const auto cell = [&](U64 at) {
    return reinterpret_cast<uint4*>(control.ring + at % kRingBytes);
  };

  ControlState state;
  const Operation* next = nullptr;
  if (decides) {
    state = *control.state;
    if (state.may_have_failed && ReadFromHost(*control.failure) != 0) state.stopped = true;
    state.may_have_failed = false;
  }
  while (true) {
    if (decides) {
      next = Follow(control, state);
      emit = next != nullptr && next->kind == Operation::kEmit ? next : nullptr;
      emit_at = state.ring_written;
    }
    __syncthreads();
    if (emit == nullptr) break;
    const U64 cells = CellsOf(*emit);
    for (U64 i = threadIdx.x; i < cells; i += blockDim.x) {
      *cell(emit_at + (1 + i) * kRingCell) = reinterpret_cast<const uint4*>(emit->address)[i];
    }
    if (decides) cell(emit_at)->x = state.next++;
    __syncthreads();
    if (decides) {
      __threadfence_system();
      state.ring_written += (1 + cells) * kRingCell;
      static_cast<volatile U64&>(control.mailbox->ring_written) = state.ring_written;
    }
  }
  if (decides) {
    Steer(control, state, next);
    *control.state = state;
  }
}

}  // namespace weft::cuda::device
