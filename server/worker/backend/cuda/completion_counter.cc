#include "server/worker/backend/cuda/completion_counter.h"

#include "core/plan/steps.h"

namespace weft::cuda {
namespace {

const Step* OnlyStep(const Plan& plan) {
  if (plan.program.size() != 2) return nullptr;  // The last instruction is a Commit.
  const auto* run = std::get_if<instruction::Run>(&plan.program.front());
  if (run == nullptr || plan.blocks[run->block].steps.size() != 1) return nullptr;
  return &plan.blocks[run->block].steps[StepId{0}];
}

}  // namespace

bool CompletionCounter::Suits(const Plan& plan) {
  const Step* step = OnlyStep(plan);
  if (step == nullptr || step->place == Place::kHost) return false;
  const auto* launch = std::get_if<LaunchStep>(&step->action);
  bool suits = launch != nullptr && launch->shape.grid.Volume() > 0;
  ForEachBuffer(*step,
                [&](BufferId buffer, bool) { suits &= plan.PlaceOf(buffer) == step->place; });
  return suits;
}

absl::StatusOr<std::unique_ptr<CompletionCounter>> CompletionCounter::Make(QueueContext& context,
                                                                           Node& launch) {
  const Gpu& gpu = context.machine.At(OnlyStep(context.executable.plan)->place);
  WEFT_ASSIGN_OR_RETURN(const CUfunction function,
                        context.machine.BuiltIn(gpu, "completion_counter", "WeftCountCompletion"));
  WEFT_ASSIGN_OR_RETURN(DeviceMemory memory,
                        AllocateOnDevice(gpu, sizeof(device::CompletionCounterState)));
  return std::unique_ptr<CompletionCounter>(
      new CompletionCounter(gpu, launch, function, std::move(memory)));
}

CUgraphNodeParams CompletionCounter::Describe() {
  return KernelParameters(function_, {}, &argument_);
}

absl::Status CompletionCounter::SetTarget(uint32_t* word, uint32_t value, uint32_t count,
                                          QueueStream& queue_stream) {
  if (word != next_.word || value != next_.value) {
    next_ = {word, value};
    WEFT_ASSIGN_OR_RETURN(const CUstream stream, queue_stream.On(gpu_));
    WEFT_RETURN_IF_ERROR(
        WEFT_CU(cuMemcpyHtoDAsync, DevicePointer(address_), &next_, sizeof next_, stream));
  }
  next_.value += count;
  return absl::OkStatus();
}

absl::Status CompletionCounter::RefreshJobBatch(uint64_t version) {
  if (executable_ != nullptr && version == version_) return absl::OkStatus();
  version_ = version;
  CUgraphNodeParams launch = {};
  WEFT_RETURN_IF_ERROR(gpu_.MakeCurrent());
  WEFT_RETURN_IF_ERROR(launch_.Describe(launch));
  if (executable_ == nullptr) return BuildJobBatch(launch);
  absl::Status status;
  for (const CUgraphNode node : launches_) {
    status.Update(WEFT_CU(cuGraphExecNodeSetParams, executable_.get(), node, &launch));
  }
  return status.ok() || absl::IsAborted(status) ? status : BuildJobBatch(launch);
}

absl::Status CompletionCounter::LaunchJobBatch(QueueStream& queue_stream) {
  WEFT_ASSIGN_OR_RETURN(const CUstream stream, queue_stream.On(gpu_));
  return WEFT_CU(cuGraphLaunch, executable_.get(), stream);
}

absl::Status CompletionCounter::BuildJobBatch(CUgraphNodeParams& launch) {
  executable_.reset();
  WEFT_ASSIGN_OR_RETURN(job_batch_, MakeGraph(gpu_));
  launches_.assign(ExecutionQueue::kJobsPerBatch, nullptr);
  CUgraphNodeParams counter = Describe();
  CUgraphNode last = nullptr;
  for (CUgraphNode& node : launches_) {
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphAddNode, &node, job_batch_.get(), last ? &last : nullptr,
                                 nullptr, last ? 1 : 0, &launch));
    WEFT_RETURN_IF_ERROR(launch_.SetAttributes(node));
    WEFT_RETURN_IF_ERROR(
        WEFT_CU(cuGraphAddNode, &last, job_batch_.get(), &node, nullptr, 1, &counter));
  }
  WEFT_ASSIGN_OR_RETURN(executable_, Instantiate(job_batch_.get()));
  return absl::OkStatus();
}

}  // namespace weft::cuda
