#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/worker/backend/backend.h"
#include "server/worker/backend/cuda/node.h"
#include "server/worker/backend/cuda/repeater.h"

namespace weft::cuda {

// Builds and talks to the graph in which a GPU drives one segment. See device/control.cu.
class Controller {
 public:
  // `may_fail` says whether the block of the Run instruction at an index may fail.
  Controller(QueueContext& context, const Segment& segment,
             absl::FunctionRef<bool(uint32_t)> may_fail);

  const Gpu& gpu() const { return gpu_; }
  const int64_t* live_counters() const;
  absl::Status BuildInto(CUgraph graph, AddBlock add_block);

  // Writes to the execution queue's tables all that the next launch needs.
  void Prepare(const Position& from);
  // The device yields unless the lease is renewed regularly; see device::Mailbox.
  void RenewLease();
  void AskToYield();
  std::optional<EmittedValue> TakeEmit();
  DriveResult Result() const;

 private:
  device::Operation& OperationAt(uint32_t at) { return operations_[at - segment_.begin]; }
  device::Mailbox& mailbox() const { return *reinterpret_cast<device::Mailbox*>(shared_.get()); }
  int64_t* reported_counters() const { return reinterpret_cast<int64_t*>(&mailbox() + 1); }

  bool CanFollowItself(uint32_t run) const;
  absl::Status AddCase(std::span<const CUgraph> cases, uint32_t run, AddBlock add_block);
  absl::Status AddSimpleLoop(std::span<const CUgraph> cases, uint32_t run, AddBlock add_block);
  uint32_t CaseCount() const { return runs_.size() + unrolled_runs_.size(); }
  absl::StatusOr<CUgraphNode> AddControl(CUgraph graph, const std::vector<CUgraphNode>& after,
                                         device::U64 loop, device::U64 choice, uint32_t own_case);
  device::Operation Resolve(const Instruction& next, const Position& from) const;

  QueueContext& context_;
  const Plan& plan_;
  const Segment& segment_;
  const Gpu& gpu_;
  Tables& tables_;
  uint32_t counter_count_;
  std::vector<device::Operation> operations_;
  std::vector<uint32_t> runs_;              // The Run instruction of each switch case.
  std::vector<uint32_t> unrolled_runs_;     // The same for the further, unrolled cases.
  std::map<uint32_t, Repeater> repeaters_;  // Keyed by the loop's Run instruction.
  bool emits_ = false;

  uint64_t state_offset_;
  uint64_t counters_offset_;
  uint64_t operations_offset_;
  PinnedMemory shared_;  // The mailbox, followed by the loop counters at the last stop.
  PinnedMemory ring_;
};

}  // namespace weft::cuda
