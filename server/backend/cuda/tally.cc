#include "server/backend/cuda/tally.h"

#include "core/plan/steps.h"
#include "server/backend/cuda/node.h"

namespace weft::cuda {
namespace {

const Step* OnlyStep(const Plan& plan) {
  if (plan.program.size() != 2) return nullptr;  // The last instruction is a Commit.
  const auto* run = std::get_if<instruction::Run>(&plan.program.front());
  if (run == nullptr || plan.blocks[run->block].steps.size() != 1) return nullptr;
  return &plan.blocks[run->block].steps[StepId{0}];
}

}  // namespace

bool Tally::Suits(const Plan& plan) {
  const Step* step = OnlyStep(plan);
  if (step == nullptr || step->place == Place::kHost) return false;
  const auto* launch = std::get_if<LaunchStep>(&step->action);
  bool suits = launch != nullptr && launch->shape.grid.Volume() > 0;
  ForEachBuffer(*step,
                [&](BufferId buffer, bool) { suits &= plan.PlaceOf(buffer) == step->place; });
  return suits;
}

absl::StatusOr<std::unique_ptr<Tally>> Tally::Make(Machine& machine, const Plan& plan) {
  const Gpu& gpu = machine.At(OnlyStep(plan)->place);
  WEFT_ASSIGN_OR_RETURN(const CUfunction function, machine.BuiltIn(gpu, "tally", "WeftTally"));
  WEFT_ASSIGN_OR_RETURN(DeviceMemory memory, AllocateOnDevice(gpu, sizeof(device::TallyState)));
  return std::unique_ptr<Tally>(new Tally(gpu, function, std::move(memory)));
}

CUgraphNodeParams Tally::Describe() { return KernelParameters(function_, {}, &argument_); }

absl::Status Tally::Aim(uint32_t* word, uint32_t value, LaneStream& lane_stream) {
  if (word != next_.word || value != next_.value) {
    next_ = {word, value};
    WEFT_ASSIGN_OR_RETURN(const CUstream stream, lane_stream.On(gpu_));
    WEFT_RETURN_IF_ERROR(
        WEFT_CU(cuMemcpyHtoDAsync, DevicePointer(address_), &next_, sizeof next_, stream));
  }
  ++next_.value;
  return absl::OkStatus();
}

}  // namespace weft::cuda
