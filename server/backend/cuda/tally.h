#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "core/plan/plan.h"
#include "server/backend/cuda/device/abi.h"
#include "server/backend/cuda/lane_stream.h"
#include "server/backend/cuda/machine.h"

namespace weft::cuda {

// A kernel at the end of a graph that does a Store's work, for as long as each stores one more than
// the last in the same word. It costs the device half as much as a Store does, and the host
// nothing.
class Tally {
 public:
  // Whether the job is one launch, to which a Store would add much. The kernel makes no fence for
  // the host, so the launch must keep to its own device's memory.
  static bool Suits(const Plan& plan);
  static absl::StatusOr<std::unique_ptr<Tally>> Make(Machine& machine, const Plan& plan);

  // It holds for as long as this does.
  CUgraphNodeParams Describe();
  // Comes before each launch of the graph.
  absl::Status Aim(uint32_t* word, uint32_t value, LaneStream& stream);

 private:
  Tally(const Gpu& gpu, CUfunction function, DeviceMemory memory)
      : gpu_(gpu), function_(function), memory_(std::move(memory)) {}

  const Gpu& gpu_;
  CUfunction function_;
  DeviceMemory memory_;
  char* address_ = memory_.get();
  void* argument_ = &address_;
  device::TallyState next_ = {};  // What is in that memory once all that is queued has run.
};

}  // namespace weft::cuda
