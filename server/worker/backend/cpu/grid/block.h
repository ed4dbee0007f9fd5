#pragma once

#include <array>
#include <barrier>
#include <boost/context/detail/fcontext.hpp>
#include <csetjmp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "server/protocol/cpu_abi.h"
#include "server/worker/backend/cpu/grid/lockstep.h"

namespace weft::cpu {

constexpr uint32_t kMaxBlockThreads = 1024;
constexpr uint32_t kMaxSharedBytes = 256 * 1024;

// Runs blocks on one OS thread. A block's threads run one after another on the caller's stack until
// one has to wait for the others; only then do those that haven't run yet become fibers.
class BlockRunner {
 public:
  static BlockRunner& OfThisThread();

  BlockRunner() = default;
  BlockRunner(const BlockRunner&) = delete;
  BlockRunner& operator=(const BlockRunner&) = delete;
  ~BlockRunner();

  // Fills in work.services. `grid_barrier` is null unless the launch is cooperative.
  absl::Status Run(const Entry& entry, const Work& work, std::barrier<>* grid_barrier);

 private:
  using Context = boost::context::detail::fcontext_t;

  struct Warp {
    std::array<Lane, kWarpLanes> lanes;
    std::array<uint32_t, kWarpLanes> masks;  // Of waiting lanes; a converging lane's is its site.
    std::array<WarpOperation, kWarpLanes> operations;
    uint32_t alive;
    uint32_t waiting;
    uint32_t converging;
  };

  struct alignas(1024) SharedMemory {
    std::array<std::byte, kMaxSharedBytes> bytes;
  };

  static const Services kServices;
  static void FiberMain(boost::context::detail::transfer_t from);

  VoteCount SyncBlock(uint32_t thread, bool vote, bool whole_grid);
  uint64_t SyncWarp(uint32_t thread, uint32_t mask, WarpOperation operation, Lane lane);
  uint32_t Converge(uint32_t thread, uint32_t site);
  bool BreaksLockstep(const Touch& touch);
  void FinishBlock();
  [[noreturn]] void Fail(absl::Status status);

  void BeginWaiting(uint32_t thread);
  void ReserveStacks();
  void Exit(uint32_t thread);
  void ReleaseBarrierIfComplete();
  void ReleaseLanesIfComplete(uint32_t warp_number, uint32_t lane);
  void ReleaseConvergingLanes();
  void MakeReady(uint32_t thread);
  void RunOthers();
  void SwitchTo(uint32_t thread);

  const Entry* entry_ = nullptr;
  Work work_{};
  std::barrier<>* grid_barrier_ = nullptr;
  absl::Status failure_;
  std::jmp_buf escape_{};
  std::unique_ptr<SharedMemory> shared_;
  std::span<std::byte> stacks_;
  std::optional<std::span<const std::byte>> static_shared_;  // Found when first needed.
  LockstepWatch lockstep_;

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
  std::array<bool, kMaxBlockThreads> at_barrier_{};
  bool barrier_spans_grid_ = false;
  VoteCount vote_count_{};
  VoteCount last_vote_count_{};
};

}  // namespace weft::cpu
