#include "server/worker/backend/cuda/node.h"

#include <atomic>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/plan/chain_table.h"
#include "core/plan/steps.h"
#include "server/worker/backend/program.h"

namespace weft::cuda {
namespace {

class KernelNode : public Node {
 public:
  KernelNode(CUfunction function, const LaunchShape& shape) : function_(function), shape_(shape) {}

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    parameters = KernelParameters(function_, shape_, arguments_.data());
    return absl::OkStatus();
  }

  void SetPriority(int priority) override { priority_ = priority; }

  absl::Status SetAttributes(CUgraphNode node) override {
    WEFT_RETURN_IF_ERROR(SetNodePriority(node, priority_));
    if (shape_.cooperative) {
      const CUlaunchAttributeValue value = {.cooperative = 1};
      WEFT_RETURN_IF_ERROR(
          WEFT_CU(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value));
    }
    if (shape_.cluster == Dim3{}) return absl::OkStatus();
    const CUlaunchAttributeValue value = {
        .clusterDim = {shape_.cluster.x, shape_.cluster.y, shape_.cluster.z}};
    return WEFT_CU(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                   &value);
  }

  // The argument must stay at this address.
  void AddArgument(const void* argument) { arguments_.push_back(const_cast<void*>(argument)); }

 protected:
  void SetGrid(Dim3 grid) { shape_.grid = grid; }
  void SetLastArgument(const void* argument) { arguments_.back() = const_cast<void*>(argument); }

 private:
  CUfunction function_;
  LaunchShape shape_;
  int priority_ = 0;
  std::vector<void*> arguments_;
};

// A launch whose grid the bound plan changes. CUDA has no empty grid, so that runs another kernel.
class LateNode final : public KernelNode {
 public:
  LateNode(CUfunction function, const LaunchShape& shape, CUfunction nothing)
      : KernelNode(function, shape), shape_(shape), nothing_(nothing) {}

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    SetGrid(shape_.grid);
    if (shape_.grid.Volume() > 0) return KernelNode::Describe(parameters);
    parameters = KernelParameters(nothing_, {}, nullptr);
    return absl::OkStatus();
  }

 private:
  const LaunchShape& shape_;
  CUfunction nothing_;
};

// Its last parameter is the address of a predicate.
class SpecialisedNode final : public KernelNode {
 public:
  SpecialisedNode(CUfunction function, const LaunchShape& shape, bool may_start_early)
      : KernelNode(function, shape), may_start_early_(may_start_early) {}

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    return DescribePredicated(parameters, nullptr);
  }
  absl::Status DescribePredicated(CUgraphNodeParams& parameters,
                                  const device::Predicate* predicate) override {
    predicate_ = predicate;
    SetLastArgument(static_cast<const void*>(&predicate_));
    return KernelNode::Describe(parameters);
  }
  bool MayStartEarly() const override { return may_start_early_; }

 private:
  const device::Predicate* predicate_ = nullptr;
  bool may_start_early_;
};

// A launch whose arguments are rows in the queue's tables, so changing them needs no graph update.
class NodeWithRows : public KernelNode {
 public:
  bool ApplyChange(const BoundPlan::Change& change) final {
    if (change.begin < change.end) {
      tables_.Write(offset_ + change.begin, table_.substr(change.begin, change.end - change.begin));
    }
    return false;
  }

 protected:
  NodeWithRows(CUfunction function, const LaunchShape& shape, std::string_view table,
               Tables& tables)
      : KernelNode(function, shape),
        table_(table),
        tables_(tables),
        offset_(tables.Reserve(table.size())) {
    tables_.Write(offset_, table_);
    AddArgument(&address_);
  }

  absl::Status DescribeFrom(uint64_t first_byte, CUgraphNodeParams& parameters) {
    address_ = tables_.AddressOf(offset_ + first_byte);
    return KernelNode::Describe(parameters);
  }

 private:
  std::string_view table_;
  Tables& tables_;
  uint64_t offset_;
  const char* address_ = nullptr;
};

class BatchedNode final : public NodeWithRows {
 public:
  BatchedNode(CUfunction function, const LaunchStep& launch, std::string_view table, Tables& tables)
      : NodeWithRows(function, launch.shape, table, tables),
        row_bytes_(table.size() / launch.rows | (launch.is_guarded ? kGuardedRows : 0)) {
    AddArgument(&row_bytes_);
  }

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    return DescribeFrom(0, parameters);
  }

 private:
  uint32_t row_bytes_;
};

class ChainNode final : public NodeWithRows {
 public:
  ChainNode(CUfunction function, const LaunchStep& launch, std::string_view table, Tables& tables,
            bool may_start_early)
      : NodeWithRows(function, ShapeOf(launch), table, tables),
        all_stages_(launch.stages),
        stage_bytes_(table.size() / launch.stages),
        row_units_(table.size() / launch.rows / kChainUnitBytes),
        may_start_early_(may_start_early) {
    AddArgument(&row_units_);
    AddArgument(&stages_);
    AddArgument(&predicate_);
  }

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    return DescribePart(parameters, 0, all_stages_);
  }
  absl::Status DescribePart(CUgraphNodeParams& parameters, uint32_t first, uint32_t end) override {
    stages_ = end - first;
    predicate_ = nullptr;
    return DescribeFrom(first * stage_bytes_, parameters);
  }
  absl::Status DescribePredicated(CUgraphNodeParams& parameters,
                                  const device::Predicate* predicate) override {
    stages_ = all_stages_;
    predicate_ = predicate;
    return DescribeFrom(0, parameters);
  }
  bool MayStartEarly() const override { return may_start_early_; }

 private:
  static LaunchShape ShapeOf(const LaunchStep& launch) {
    LaunchShape shape = launch.shape;
    if (launch.stages > 1) shape.cluster = shape.grid;
    return shape;
  }

  uint32_t all_stages_;
  uint64_t stage_bytes_;
  uint32_t row_units_;
  uint32_t stages_ = 0;
  const device::Predicate* predicate_ = nullptr;
  bool may_start_early_;
};

// Runs a step on the CPU. It reads the bound plan as it runs, so its queue can't pipeline.
class HostNode final : public Node {
 public:
  HostNode(QueueContext& context, BoundStepId id) : context_(context), id_(id) {}

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    parameters.type = CU_GRAPH_NODE_TYPE_HOST;
    parameters.host = {[](void* node) { static_cast<HostNode*>(node)->Run(); }, this};
    return absl::OkStatus();
  }
  bool ApplyChange(const BoundPlan::Change&) override { return false; }
  bool RunsOnHost() const override { return true; }
  bool MayFail() const override { return true; }
  absl::Status Explain(int32_t) const override { return failure_; }

 private:
  void Run() {
    const std::atomic_ref word(*context_.failure_word);
    if (word != 0) return;
    failure_ = context_.host_runner.RunPart(id_, 0, PartsOf(context_.bound.step(id_)));
    device::U64 none = 0;
    if (!failure_.ok()) word.compare_exchange_strong(none, Number(id_) + 1);
  }

  QueueContext& context_;
  BoundStepId id_;
  absl::Status failure_;
};

absl::StatusOr<std::unique_ptr<Node>> MakeKernelNode(QueueContext& context, BoundStepId id) {
  const Step& step = context.bound.step(id);
  const auto& launch = std::get<LaunchStep>(step.action);
  WEFT_ASSIGN_OR_RETURN(const CUfunction function, context.kernels.FunctionFor(launch, step.place));
  if (launch.shape.grid.Volume() == 0) return nullptr;
  const std::string_view arguments = context.bound.arguments(id);
  const Gpu& gpu = context.machine.At(step.place);
  // The kernel's code does the waiting, so its architecture counts, which may be older than the
  // GPU's.
  constexpr int kFirstWithDependentLaunch = 90;
  int architecture = 0;
  if (launch.stages > 0 || launch.code == LaunchStep::Code::kSpecialisedToOverlap) {
    WEFT_RETURN_IF_ERROR(
        WEFT_CU(cuFuncGetAttribute, &architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, function));
  }
  const bool may_start_early = architecture >= kFirstWithDependentLaunch;
  if (launch.stages > 0) {
    return std::make_unique<ChainNode>(function, launch, arguments, context.TablesOn(gpu),
                                       may_start_early);
  }
  if (launch.rows > 0) {
    return std::make_unique<BatchedNode>(function, launch, arguments, context.TablesOn(gpu));
  }
  auto node = std::make_unique<KernelNode>(function, launch.shape);
  if (launch.is_specialised())
    node = std::make_unique<SpecialisedNode>(function, launch.shape, may_start_early);
  if (launch.late != LateId{}) {
    WEFT_ASSIGN_OR_RETURN(const CUfunction nothing,
                          context.machine.BuiltIn(gpu, "steps", "WeftNothing"));
    node = std::make_unique<LateNode>(function, launch.shape, nothing);
  }
  size_t at = 0;
  for (const uint32_t bytes : context.executable.code[launch.kernel].parameter_bytes) {
    if (at + bytes > arguments.size()) {
      return absl::InvalidArgumentError("its arguments are shorter than its kernel's parameters");
    }
    node->AddArgument(arguments.data() + at);
    at += (bytes + kArgumentAlignment - 1) / kArgumentAlignment * kArgumentAlignment;
  }
  return node;
}

absl::StatusOr<std::unique_ptr<Node>> MakeDeviceNode(QueueContext& context, BoundStepId id) {
  const auto& action = context.bound.step(id).action;
  if (std::holds_alternative<JoinStep>(action)) return nullptr;
  if (std::holds_alternative<LaunchStep>(action)) return MakeKernelNode(context, id);
  if (HoldsAny<CallStep, CaptureStep>(action)) return MakeRecordedNode(context, id);
  return MakeMemoryNode(context, id);
}

}  // namespace

absl::StatusOr<CUgraphNode> AddNode(CUgraph graph, std::span<const CUgraphNode> after,
                                    CUgraphNodeParams parameters) {
  CUgraphNode node = nullptr;
  WEFT_RETURN_IF_ERROR(
      WEFT_CU(cuGraphAddNode, &node, graph, after.data(), nullptr, after.size(), &parameters));
  return node;
}

absl::StatusOr<CUgraphNode> AddIdleKernel(Machine& machine, const Gpu& gpu, CUgraph graph) {
  WEFT_ASSIGN_OR_RETURN(const CUfunction nothing, machine.BuiltIn(gpu, "steps", "WeftNothing"));
  return AddNode(graph, {}, KernelParameters(nothing, {}, nullptr));
}

absl::StatusOr<CUgraphNode> AddStepNode(const BoundPlan& bound, BoundStepId id, Node* node,
                                        CUgraph graph, std::span<const CUgraphNode> after,
                                        CUgraphNodeParams& parameters,
                                        const CUgraphEdgeData* edges) {
  CUgraphNode added = nullptr;
  absl::Status status =
      WEFT_CU(cuGraphAddNode, &added, graph, after.data(), edges, after.size(), &parameters);
  if (status.ok() && node != nullptr) status = node->SetAttributes(added);
  WEFT_RETURN_IF_ERROR(Blame(bound.plan(), bound.step(id), AsRefusal(status, "CUDA refuses it")));
  return added;
}

CUgraphNodeParams KernelParameters(CUfunction function, const LaunchShape& shape,
                                   void** arguments) {
  CUgraphNodeParams parameters = {};
  parameters.type = CU_GRAPH_NODE_TYPE_KERNEL;
  parameters.kernel = {function,      shape.grid.x,       shape.grid.y,
                       shape.grid.z,  shape.block.x,      shape.block.y,
                       shape.block.z, shape.shared_bytes, arguments};
  return parameters;
}

absl::Status SetNodePriority(CUgraphNode node, int priority) {
  if (priority == 0) return absl::OkStatus();
  const CUlaunchAttributeValue value = {.priority = priority};
  return WEFT_CU(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value);
}

void Deduplicate(std::vector<CUgraphNode>& nodes) {
  if (nodes.size() == 1 && nodes.front() != nullptr) return;
  absl::flat_hash_set<CUgraphNode> seen = {nullptr};
  std::erase_if(nodes, [&](CUgraphNode node) { return !seen.insert(node).second; });
}

absl::StatusOr<std::unique_ptr<Node>> MakeNode(QueueContext& context, BoundStepId id) {
  const Step& step = context.bound.step(id);
  if (NeedsTheCpu(step)) {
    WEFT_RETURN_IF_ERROR(context.host_runner.Prepare(id));
    return std::make_unique<HostNode>(context, id);
  }
  absl::StatusOr<std::unique_ptr<Node>> node = MakeDeviceNode(context, id);
  if (!node.ok()) return Blame(context.bound.plan(), step, node.status());
  return node;
}

}  // namespace weft::cuda
