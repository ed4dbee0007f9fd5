#include "server/worker/backend/cpu/grid/block.h"

#include <sys/mman.h>

#include <bit>
#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/worker/backend/cpu/grid/print.h"

namespace weft::cpu {
namespace {

// A GPU thread has at most 512 KiB of local memory. Only touched pages cost anything, and the odd
// size spreads the stacks' tops over the cache. Guard pages would use up a process's mappings.
constexpr size_t kStackBytes = 640 * 1024 + 320;

// Lanes that are ahead wait this long for those behind, which may be waiting for them in a loop.
constexpr uint32_t kMaxRoundsPassedOver = 1 << 14;

thread_local BlockRunner* running = nullptr;

template <typename Visit>
void ForEachLane(uint32_t mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(static_cast<uint32_t>(std::countr_zero(mask)));
}

}  // namespace

const Services BlockRunner::kServices = {
    .sync_block = [](unsigned thread,
                     Arrival arrival) { return running->SyncBlock(thread, arrival); },
    .sync_warp = [](unsigned thread, unsigned mask, WarpOperation operation,
                    unsigned long long value, unsigned operand) -> unsigned long long {
      return running->SyncWarp(thread, mask, operation, {.value = value, .operand = operand});
    },
    .converge = [](unsigned thread, unsigned site) { return running->Converge(thread, site); },
    .finish_block = [] { running->FinishBlock(); },
    .fail =
        [](const char* problem, const char* file, unsigned line) {
          // Fail never returns, so the temporary string must be destroyed before the call.
          absl::Status status = absl::AbortedError(
              file == nullptr ? problem : absl::StrCat(file, ":", line, ": ", problem));
          running->Fail(std::move(status));
        },
    .print = Print,
    .nanoseconds = []() -> unsigned long long {
      return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    },
};

BlockRunner& BlockRunner::OfThisThread() {
  thread_local const auto runner = std::make_unique<BlockRunner>();
  return *runner;
}

BlockRunner::~BlockRunner() {
  if (!stacks_.empty()) munmap(stacks_.data(), stacks_.size());
}

absl::Status BlockRunner::Run(const Entry& entry, const Work& work,
                              const std::atomic<bool>& launch_failed) {
  running = this;
  entry_ = &entry;
  work_ = work;
  work_.services = &kServices;
  work_.shared = shared_->bytes.data();
  work_.running_block = &block_;
  launch_failed_ = &launch_failed;
  has_waited_ = false;
  // Device code owns nothing, so a failure simply abandons its frames.
  if (setjmp(escape_) == 0) entry_->run(work_);
  return std::exchange(failure_, absl::OkStatus());
}

void BlockRunner::Fail(absl::Status status) {
  failure_ = std::exchange(status, absl::OkStatus());
  if (has_waited_) SwitchTo(first_);
  std::longjmp(escape_, 1);
}

void BlockRunner::ReserveStacks() {
  const size_t bytes = threads_ * kStackBytes;
  if (stacks_.size() >= bytes) return;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) Fail(absl::ErrnoToStatus(errno, "making stacks for a block's threads"));
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  if (!stacks_.empty()) munmap(stacks_.data(), stacks_.size());
  stacks_ = {static_cast<std::byte*>(memory), bytes};
}

void BlockRunner::BeginWaiting(uint32_t thread) {
  if (has_waited_) return;
  threads_ = work_.block.x * work_.block.y * work_.block.z;
  ReserveStacks();
  has_waited_ = true;
  first_ = current_ = thread;
  started_ = thread + 1;
  alive_ = threads_ - thread;
  ready_begin_ = ready_end_ = 0;
  barriers_ = {};
  at_barrier_.fill(0);
  for (Warp& warp : warps_)
    warp.alive = warp.waiting = warp.converging = warp.rounds_passed_over = 0;
  for (uint32_t other = thread; other < threads_; ++other) {
    warps_[other / kWarpLanes].alive |= 1U << other % kWarpLanes;
  }
}

VoteCount BlockRunner::SyncBlock(uint32_t thread, Arrival arrival) {
  BeginWaiting(thread);
  Barrier& barrier = barriers_[arrival.barrier];
  barrier.expected = arrival.expected;
  ++barrier.count.arrived;
  barrier.count.in_favour += arrival.vote;
  if (arrival.waits) at_barrier_[thread] = arrival.barrier + 1;
  ReleaseBarrierIfComplete(arrival.barrier);
  // Even a thread that doesn't wait gives way, or it could come here twice before the others once.
  arrival.waits ? RunOthers() : void(Converge(thread, UINT32_MAX));
  return votes_[thread];
}

void BlockRunner::ReleaseBarrierIfComplete(uint32_t number) {
  Barrier& barrier = barriers_[number];
  const uint32_t needed = barrier.expected == 0 ? alive_ : std::min(barrier.expected, threads_);
  if (barrier.count.arrived == 0 || barrier.count.arrived < needed) return;
  for (uint32_t thread = first_; thread < threads_; ++thread) {
    if (at_barrier_[thread] != number + 1) continue;
    at_barrier_[thread] = 0;
    votes_[thread] = barrier.count;
    MakeReady(thread);
  }
  barrier.count = {};
}

uint64_t BlockRunner::SyncWarp(uint32_t thread, uint32_t mask, WarpOperation operation, Lane lane) {
  BeginWaiting(thread);
  Warp& warp = warps_[thread / kWarpLanes];
  const uint32_t own = thread % kWarpLanes;
  warp.lanes[own] = lane;
  warp.masks[own] = mask | 1U << own;
  warp.operations[own] = operation;
  warp.waiting |= 1U << own;
  ReleaseLanesIfComplete(thread / kWarpLanes, own);
  RunOthers();
  return warp.lanes[own].result;
}

void BlockRunner::ReleaseLanesIfComplete(uint32_t warp_number, uint32_t lane) {
  Warp& warp = warps_[warp_number];
  const uint32_t members = warp.masks[lane] & warp.alive;
  if ((warp.waiting & members) != members) return;
  bool agree = true;
  ForEachLane(members, [&](uint32_t other) {
    agree &= (warp.masks[other] & warp.alive) == members &&
             warp.operations[other] == warp.operations[lane];
  });
  if (!agree) return;
  if (warp.operations[lane] != nullptr) warp.operations[lane](warp.lanes.data(), members);
  warp.waiting &= ~members;
  ForEachLane(members, [&](uint32_t other) { MakeReady(warp_number * kWarpLanes + other); });
}

uint32_t BlockRunner::Converge(uint32_t thread, uint32_t site) {
  BeginWaiting(thread);
  Warp& warp = warps_[thread / kWarpLanes];
  const uint32_t own = thread % kWarpLanes;
  warp.masks[own] = site;
  warp.converging |= 1U << own;
  RunOthers();
  return warp.lanes[own].result;
}

// Only each warp's earliest site is released, so that lanes in a branch can catch up with those
// that wait after it.
void BlockRunner::ReleaseConvergingLanes() {
  // The threads may all be waiting for another block.
  if (launch_failed_->load(std::memory_order_relaxed))
    Fail(absl::AbortedError("another block failed"));
  if (work_.grid_workspace != nullptr) std::this_thread::yield();
  for (uint32_t number = 0; number * kWarpLanes < threads_; ++number) {
    Warp& warp = warps_[number];
    const bool releases_all = warp.rounds_passed_over == kMaxRoundsPassedOver;
    while (warp.converging != 0) {
      uint32_t site = UINT32_MAX;
      uint32_t members = 0;
      ForEachLane(warp.converging, [&](uint32_t lane) {
        if (warp.masks[lane] < site) {
          site = warp.masks[lane];
          members = 0;
        }
        if (warp.masks[lane] == site) members |= 1U << lane;
      });
      warp.converging &= ~members;
      ForEachLane(members, [&](uint32_t lane) {
        warp.lanes[lane].result = members;
        MakeReady(number * kWarpLanes + lane);
      });
      if (!releases_all) break;
    }
    warp.rounds_passed_over = warp.converging == 0 ? 0 : warp.rounds_passed_over + 1;
  }
}

void BlockRunner::Exit(uint32_t thread) {
  --alive_;
  Warp& warp = warps_[thread / kWarpLanes];
  warp.alive &= ~(1U << thread % kWarpLanes);
  ForEachLane(warp.waiting, [&](uint32_t lane) {
    if (warp.waiting >> lane & 1) ReleaseLanesIfComplete(thread / kWarpLanes, lane);
  });
  for (uint32_t number = 0; number < kBarriers; ++number) ReleaseBarrierIfComplete(number);
  if (alive_ == 0) MakeReady(first_);
  RunOthers();
}

void BlockRunner::FinishBlock() {
  Exit(first_);
  has_waited_ = false;
}

void BlockRunner::MakeReady(uint32_t thread) { ready_[ready_end_++ % kMaxBlockThreads] = thread; }

// Returns when the current thread has been made ready and its turn has come.
void BlockRunner::RunOthers() {
  if (ready_begin_ == ready_end_) {
    if (started_ < threads_) {
      const uint32_t thread = started_++;
      contexts_[thread] = boost::context::detail::make_fcontext(
          stacks_.data() + (thread + 1) * kStackBytes, kStackBytes, FiberMain);
      return SwitchTo(thread);
    }
    ReleaseConvergingLanes();
    if (ready_begin_ == ready_end_) {
      Fail(absl::AbortedError(
          "a block's threads wait for each other at different barriers; every thread that a "
          "warp operation's mask names must reach that operation"));
    }
  }
  SwitchTo(ready_[ready_begin_++ % kMaxBlockThreads]);
}

void BlockRunner::SwitchTo(uint32_t thread) {
  if (thread == current_) return;
  previous_ = std::exchange(current_, thread);
  const Context suspended = boost::context::detail::jump_fcontext(contexts_[thread], this).fctx;
  contexts_[previous_] = suspended;
  if (!failure_.ok()) std::longjmp(escape_, 1);
}

void BlockRunner::FiberMain(boost::context::detail::transfer_t from) {
  BlockRunner& self = *static_cast<BlockRunner*>(from.data);
  self.contexts_[self.previous_] = from.fctx;
  const uint32_t thread = self.current_;
  Work work = self.work_;
  const uint32_t row = thread / work.block.x;
  const Index3 index = {thread % work.block.x, row % work.block.y, row / work.block.y};
  work.only_thread = &index;
  work.first_block = self.block_;
  self.entry_->run(work);
  self.Exit(thread);
}

}  // namespace weft::cpu
