#pragma once

#include <array>
#include <atomic>
#include <boost/context/detail/fcontext.hpp>
#include <csetjmp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "server/protocol/cpu_abi.h"

namespace weft::cpu {

constexpr uint32_t kMaxBlockThreads = 1024;

// Runs blocks on one OS thread. A block's threads run one after another on the caller's stack until
// one has to wait for the others; only then do those that haven't run yet become fibers.
class BlockRunner {
 public:
  static BlockRunner& OfThisThread();

  BlockRunner() = default;
  BlockRunner(const BlockRunner&) = delete;
  BlockRunner& operator=(const BlockRunner&) = delete;
  ~BlockRunner();

  // Fills in work.services and work.shared. Once `launch_failed` is set, threads that spin give up,
  // since the block that they wait for may have ended.
  absl::Status Run(const Entry& entry, const Work& work, const std::atomic<bool>& launch_failed);

 private:
  using Context = boost::context::detail::fcontext_t;

  struct Warp {
    std::array<Lane, kWarpLanes> lanes;
    std::array<uint32_t, kWarpLanes> masks;  // Of waiting lanes; a converging lane's is its site.
    std::array<WarpOperation, kWarpLanes> operations;
    uint32_t alive;
    uint32_t waiting;
    uint32_t converging;
    uint32_t rounds_passed_over;  // For how long some converging lanes have waited for others.
  };

  struct Barrier {
    uint32_t expected;
    VoteCount count;
  };

  struct alignas(1024) SharedMemory {
    std::array<char, kSharedBytes> bytes;
  };

  static const Services kServices;
  static void FiberMain(boost::context::detail::transfer_t from);

  VoteCount SyncBlock(uint32_t thread, Arrival arrival);
  uint64_t SyncWarp(uint32_t thread, uint32_t mask, WarpOperation operation, Lane lane);
  uint32_t Converge(uint32_t thread, uint32_t site);
  void FinishBlock();
  [[noreturn]] void Fail(absl::Status status);

  void BeginWaiting(uint32_t thread);
  void ReserveStacks();
  void Exit(uint32_t thread);
  void ReleaseBarrierIfComplete(uint32_t number);
  void ReleaseLanesIfComplete(uint32_t warp_number, uint32_t lane);
  void ReleaseConvergingLanes();
  void MakeReady(uint32_t thread);
  void RunOthers();
  void SwitchTo(uint32_t thread);

  const Entry* entry_ = nullptr;
  Work work_{};
  const std::atomic<bool>* launch_failed_ = nullptr;
  absl::Status failure_;
  std::jmp_buf escape_{};
  const std::unique_ptr<SharedMemory> shared_ = std::make_unique_for_overwrite<SharedMemory>();
  std::span<std::byte> stacks_;
  unsigned long long block_ = 0;  // The kernel keeps this up to date.

  // The remaining members are valid only while has_waited_ is true.
  bool has_waited_ = false;
  uint32_t threads_ = 0;
  uint32_t first_ = 0;  // The thread on the caller's stack.
  uint32_t current_ = 0;
  uint32_t previous_ = 0;
  uint32_t started_ = 0;
  uint32_t alive_ = 0;
  std::array<Context, kMaxBlockThreads> contexts_{};
  std::array<Warp, kMaxBlockThreads / kWarpLanes> warps_{};
  std::array<uint16_t, kMaxBlockThreads> ready_{};  // A ring.
  uint32_t ready_begin_ = 0;
  uint32_t ready_end_ = 0;
  std::array<Barrier, kBarriers> barriers_{};
  std::array<uint8_t, kMaxBlockThreads> at_barrier_{};  // Its number plus one, or 0.
  std::array<VoteCount, kMaxBlockThreads> votes_{};  // At the barrier that each thread left last.
};

}  // namespace weft::cpu
