// Library calls and captures, as child graphs or straight on the stream.
#include <optional>
#include <vector>

#include "core/plan/steps.h"
#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cuda/calls/calls.h"
#include "server/worker/backend/cuda/node.h"
#include "server/worker/backend/program.h"

namespace weft::cuda {
namespace {

absl::StatusOr<std::vector<CUgraphNode>> NodesOf(CUgraph graph) {
  size_t count = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphGetNodes, graph, nullptr, &count));
  std::vector<CUgraphNode> nodes(count);
  if (count > 0) WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphGetNodes, graph, nodes.data(), &count));
  return nodes;
}

class RecordedNode final : public Node {
 public:
  RecordedNode(QueueContext& context, BoundStepId id, std::unique_ptr<Recorder> recorder)
      : context_(context),
        id_(id),
        gpu_(context.machine.At(context.bound.step(id).place)),
        call_(std::get_if<CallStep>(&context.bound.step(id).action)),
        recorder_(std::move(recorder)) {
    if (call_ != nullptr && call_->spec.may_fail && !call_->spec.waits) {
      failure_offset_ = context.TablesOn(gpu_).Reserve(sizeof(int32_t));
    }
    if (call_ != nullptr && call_->count > 1) {
      batch_offset_ = context.TablesOn(gpu_).Reserve(call_->operands.size() * sizeof(void*));
    }
  }

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    if (graph_ == nullptr) {
      WEFT_ASSIGN_OR_RETURN(Owned<CUgraph> graph, Capture());
      WEFT_RETURN_IF_ERROR(MakeFitAsChild(graph.get()));
      graph_ = std::move(graph);
    }
    parameters.type = CU_GRAPH_NODE_TYPE_GRAPH;
    parameters.graph.graph = graph_.get();
    return absl::OkStatus();
  }

  // The queue is idle, so a recorder for other sizes can go.
  absl::Status RunOn(CUstream stream) override {
    if (!HasResult(*call_)) return absl::OkStatus();
    std::vector<Extents> shapes;
    for (const CallOperand& operand : call_->operands) shapes.push_back(operand.shape);
    if (recorder_ == nullptr || (call_->late != LateId{} && shapes != shapes_)) {
      WEFT_ASSIGN_OR_RETURN(recorder_, MakeRecorder(gpu_, *call_));
      shapes_ = std::move(shapes);
    }
    WEFT_ASSIGN_OR_RETURN(const CUfunction report, FindReport());
    return Issue(stream, report);
  }

  bool ApplyChange(const BoundPlan::Change&) override {
    if (batch_offset_) {
      WriteBatch(*batch_offset_);
      if (call_->factor_buffers.empty()) return false;
    }
    graph_.reset();
    return true;
  }

  void SetPriority(int priority) override { priority_ = priority; }
  bool MayFail() const override { return failure_offset_.has_value(); }
  absl::Status Explain(int32_t value) const override {
    return Blame(context_.bound.plan(), context_.bound.step(id_),
                 absl::FailedPreconditionError(recorder_->Explain(value)));
  }

 private:
  void WriteBatch(uint64_t offset) {
    const std::vector<void*> by_call = context_.bound.AddressesOf(*call_).operands;
    const size_t operands = by_call.size() / call_->count;
    std::vector<void*> by_operand(by_call.size());
    for (size_t at = 0; at < by_call.size(); ++at) {
      by_operand[at % operands * call_->count + at / operands] = by_call[at];
    }
    context_.TablesOn(gpu_).Write(offset, {reinterpret_cast<const char*>(by_operand.data()),
                                           by_operand.size() * sizeof(void*)});
  }

  absl::StatusOr<CUfunction> FindReport() {
    if (!failure_offset_) return nullptr;
    return context_.machine.BuiltIn(gpu_, "steps", "WeftReport");
  }

  absl::Status Issue(CUstream stream, CUfunction report) {
    Recorder::Operands operands = {.arguments = context_.bound.arguments(id_)};
    if (call_ != nullptr) operands.call = context_.bound.AddressesOf(*call_);
    if (batch_offset_) {
      operands.batch =
          reinterpret_cast<void* const*>(context_.TablesOn(gpu_).AddressOf(*batch_offset_));
    }
    if (failure_offset_) {
      operands.failure =
          reinterpret_cast<int32_t*>(context_.TablesOn(gpu_).AddressOf(*failure_offset_));
    }
    absl::Status status = recorder_->Record(stream, operands);
    status.Update(gpu_.MakeCurrent());
    if (!status.ok() || report == nullptr) return status;
    device::ReportArguments arguments = {operands.failure, context_.SiteOf(id_)};
    void* pointer = &arguments;
    return WEFT_CU(cuLaunchKernel, report, 1, 1, 1, 1, 1, 1, 0, stream, &pointer, nullptr);
  }

  absl::StatusOr<Owned<CUgraph>> Capture() {
    WEFT_ASSIGN_OR_RETURN(const CUfunction report, FindReport());
    WEFT_ASSIGN_OR_RETURN(const CUstream stream, context_.machine.CaptureStream(gpu_));
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    absl::Status status = Issue(stream, report);
    CUgraph captured = nullptr;
    status.Update(AsRefusal(WEFT_CU(cuStreamEndCapture, stream, &captured),
                            "it did something that can't be captured, such as waiting for the "
                            "device or using the default stream"));
    Owned<CUgraph> graph(captured);
    WEFT_RETURN_IF_ERROR(status);
    return graph;
  }

  absl::Status MakeFitAsChild(CUgraph graph) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<CUgraphNode> nodes, NodesOf(graph));
    for (const CUgraphNode node : nodes) {
      CUgraphNodeType type = {};
      WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphNodeGetType, node, &type));
      if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
        return absl::InvalidArgumentError(
            "it allocates or frees memory on the stream, which can't be captured\n"
            "  pass it data to use as its workspace");
      }
      if (type == CU_GRAPH_NODE_TYPE_KERNEL) WEFT_RETURN_IF_ERROR(SetNodePriority(node, priority_));
    }
    return nodes.empty() ? AddIdleKernel(context_.machine, gpu_, graph).status() : absl::OkStatus();
  }

  QueueContext& context_;
  BoundStepId id_;
  const Gpu& gpu_;
  const CallStep* call_;
  std::unique_ptr<Recorder> recorder_;  // For a step that runs alone, it is made at the first run.
  std::vector<Extents> shapes_;         // Those that it was made for.
  std::optional<uint64_t> failure_offset_;
  std::optional<uint64_t> batch_offset_;
  int priority_ = 0;
  Owned<CUgraph> graph_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Node>> MakeRecordedNode(QueueContext& context, BoundStepId id) {
  const Step& step = context.bound.step(id);
  const Gpu& gpu = context.machine.At(step.place);
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  if (RunsAlone(step)) return std::make_unique<RecordedNode>(context, id, nullptr);
  const auto* capture = std::get_if<CaptureStep>(&step.action);
  WEFT_ASSIGN_OR_RETURN(
      std::unique_ptr<Recorder> recorder,
      capture ? MakeRecorder(gpu, *capture, context.executable.code[capture->function])
              : MakeRecorder(gpu, std::get<CallStep>(step.action)));
  return std::make_unique<RecordedNode>(context, id, std::move(recorder));
}

}  // namespace weft::cuda
