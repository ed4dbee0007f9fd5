// Copies, fills and checks: memcpy and memset nodes where those can be updated, and else kernels.
#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "server/worker/backend/cuda/node.h"
#include "server/worker/backend/program.h"

namespace weft::cuda {
namespace {

constexpr uint32_t kBlockThreads = 256;
constexpr uint64_t kMaxBlocks = 4096;
constexpr uint64_t kLargestUnit = 16;
constexpr uint64_t kStagingBytes = 4 << 20;

CUgraphNodeParams MemcpyParameters(const Gpu& gpu, const char* from, const char* to,
                                   uint64_t bytes) {
  CUgraphNodeParams parameters = {.type = CU_GRAPH_NODE_TYPE_MEMCPY};
  parameters.memcpy.copyCtx = gpu.context();
  CUDA_MEMCPY3D& copy = parameters.memcpy.copyParams;
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = DevicePointer(from);
  copy.dstDevice = DevicePointer(to);
  copy.WidthInBytes = bytes;
  copy.Height = copy.Depth = 1;
  return parameters;
}

class MemcpyNode final : public Node {
 public:
  // `to` is in a buffer or else a module's variable.
  MemcpyNode(const BoundPlan& bound, const Gpu& gpu, Address from, std::variant<Address, char*> to,
             uint64_t bytes)
      : bound_(bound), gpu_(gpu), from_(from), to_(to), bytes_(bytes) {}

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    const Address* to = std::get_if<Address>(&to_);
    parameters = MemcpyParameters(gpu_, bound_.AddressOf(from_),
                                  to ? bound_.AddressOf(*to) : std::get<char*>(to_), bytes_);
    return absl::OkStatus();
  }

 private:
  const BoundPlan& bound_;
  const Gpu& gpu_;
  Address from_;
  std::variant<Address, char*> to_;
  uint64_t bytes_;
};

// A copy between GPUs that aren't peers. It passes through pinned host memory, a part at a time.
class StagedCopyNode final : public Node {
 public:
  StagedCopyNode(const BoundPlan& bound, const Gpu& source, const Gpu& target, const CopyStep& copy,
                 PinnedMemory staging)
      : bound_(bound),
        source_(source),
        target_(target),
        copy_(copy),
        staging_(std::move(staging)) {}

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    WEFT_ASSIGN_OR_RETURN(graph_, MakeGraph(target_));
    std::vector<CUgraphNode> last;
    for (uint64_t done = 0; done < copy_.rows.width; done += kStagingBytes) {
      const uint64_t bytes = std::min(kStagingBytes, copy_.rows.width - done);
      for (const CUgraphNodeParams& half :
           {MemcpyParameters(source_, bound_.AddressOf(copy_.from) + done, staging_.get(), bytes),
            MemcpyParameters(target_, staging_.get(), bound_.AddressOf(copy_.to) + done, bytes)}) {
        WEFT_ASSIGN_OR_RETURN(const CUgraphNode node, AddNode(graph_.get(), last, half));
        last = {node};
      }
    }
    parameters.type = CU_GRAPH_NODE_TYPE_GRAPH;
    parameters.graph.graph = graph_.get();
    return absl::OkStatus();
  }

 private:
  const BoundPlan& bound_;
  const Gpu& source_;
  const Gpu& target_;
  const CopyStep& copy_;
  PinnedMemory staging_;
  Owned<CUgraph> graph_;
};

// The element size with which a memset gives the same bytes as the fill in every job, if any.
std::optional<uint32_t> MemsetUnit(const FillStep& fill) {
  const std::string_view value = fill.value.bytes;
  for (const uint32_t unit : {4, 2, 1}) {
    if (fill.rows.Count() != 1 || fill.to.offset % unit != 0 || value.size() % unit != 0) continue;
    if (value.size() == unit ||
        (fill.value.patches.empty() && value.starts_with(value.substr(unit)))) {
      return unit;
    }
  }
  return std::nullopt;
}

class MemsetNode final : public Node {
 public:
  MemsetNode(const BoundPlan& bound, const Gpu& gpu, const FillStep& fill, std::string_view unit)
      : bound_(bound), gpu_(gpu), fill_(fill), unit_(unit) {}

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    parameters.type = CU_GRAPH_NODE_TYPE_MEMSET;
    parameters.memset = {.dst = DevicePointer(bound_.AddressOf(fill_.to)),
                         .elementSize = static_cast<uint32_t>(unit_.size()),
                         .width = fill_.rows.width / unit_.size(),
                         .height = 1,
                         .ctx = gpu_.context()};
    std::memcpy(&parameters.memset.value, unit_.data(), unit_.size());
    return absl::OkStatus();
  }

 private:
  const BoundPlan& bound_;
  const Gpu& gpu_;
  const FillStep& fill_;
  std::string_view unit_;
};

template <typename Arguments>
class BuiltInNode : public Node {
 protected:
  BuiltInNode(QueueContext& context, BoundStepId id, CUfunction function)
      : context_(context), id_(id), function_(function) {}

  absl::Status DescribeLaunch(const Arguments& arguments, Dim3 grid,
                              CUgraphNodeParams& parameters) {
    arguments_ = arguments;
    parameters = KernelParameters(function_, {grid, {kBlockThreads}}, &pointer_);
    return absl::OkStatus();
  }

  template <typename Action>
  const Action& action() const {
    return std::get<Action>(context_.bound.step(id_).action);
  }

  device::StridedRows RowsAt(const Address& first, const Strides& strides) const {
    return {context_.bound.AddressOf(first), {strides[0], strides[1], strides[2]}};
  }

  QueueContext& context_;
  BoundStepId id_;

 private:
  CUfunction function_;
  Arguments arguments_ = {};
  void* pointer_ = &arguments_;
};

Dim3 GridFor(uint64_t threads) {
  return {
      static_cast<uint32_t>(std::min((threads + kBlockThreads - 1) / kBlockThreads, kMaxBlocks))};
}

uint64_t BitsOf(const device::StridedRows& rows) {
  return DevicePointer(rows.first) | rows.strides[0] | rows.strides[1] | rows.strides[2];
}

// `bits` is the bitwise OR of the numbers that the unit must divide.
device::RowShape ShapeOf(const Rows& rows, uint64_t bits) {
  return {rows.width,
          {rows.counts[0], rows.counts[1], rows.counts[2]},
          1U << std::countr_zero(bits | rows.width | kLargestUnit)};
}

class CopyNode final : public BuiltInNode<device::CopyArguments> {
 public:
  static constexpr char kKernel[] = "WeftCopy";
  CopyNode(QueueContext& context, BoundStepId id, CUfunction function)
      : BuiltInNode(context, id, function) {}

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    const auto& copy = action<CopyStep>();
    const device::StridedRows from = RowsAt(copy.from, copy.from_strides);
    const device::StridedRows to = RowsAt(copy.to, copy.to_strides);
    const device::RowShape shape = ShapeOf(copy.rows, BitsOf(from) | BitsOf(to));
    return DescribeLaunch({shape, from, to}, GridFor(shape.width / shape.unit * copy.rows.Count()),
                          parameters);
  }
};

// The fill's element is in the queue's tables, repeated if it is smaller than the largest unit.
class FillNode final : public BuiltInNode<device::FillArguments> {
 public:
  static constexpr char kKernel[] = "WeftFill";
  FillNode(QueueContext& context, BoundStepId id, CUfunction function)
      : BuiltInNode(context, id, function),
        tables_(context.TablesOn(context.machine.At(context.bound.step(id).place))),
        element_(context.bound.arguments(id)),
        pattern_bytes_(kLargestUnit % element_.size() == 0 ? kLargestUnit : element_.size()),
        offset_(tables_.Reserve(pattern_bytes_)) {
    WritePattern();
  }

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    const auto& fill = action<FillStep>();
    const device::StridedRows to = RowsAt(fill.to, fill.strides);
    const device::RowShape shape = ShapeOf(fill.rows, BitsOf(to) | pattern_bytes_);
    return DescribeLaunch({shape, to, tables_.AddressOf(offset_), pattern_bytes_},
                          GridFor(shape.width / shape.unit * fill.rows.Count()), parameters);
  }

  bool ApplyChange(const BoundPlan::Change& change) override {
    if (change.begin < change.end) WritePattern();
    return true;
  }

 private:
  void WritePattern() {
    for (uint64_t at = 0; at < pattern_bytes_; at += element_.size()) {
      tables_.Write(offset_ + at, element_);
    }
  }

  Tables& tables_;
  std::string_view element_;
  uint64_t pattern_bytes_;
  uint64_t offset_;
};

// Many copies and fills in one launch, each described by a row in the queue's tables.
class MovesNode final : public BuiltInNode<const char*> {
 public:
  static constexpr char kKernel[] = "WeftMoves";
  MovesNode(QueueContext& context, BoundStepId id, CUfunction function)
      : BuiltInNode(context, id, function),
        moves_(action<MovesStep>()),
        tables_(context.TablesOn(context.machine.At(context.bound.step(id).place))),
        rows_(moves_.copies.size() + moves_.fills.size()),
        offset_(tables_.Reserve(rows_.size() * sizeof(device::MoveRow))) {
    for (const FillStep& fill : moves_.fills) {
      std::string pattern(fill.value.bytes);
      while (pattern.size() < kLargestUnit && kLargestUnit % pattern.size() == 0)
        pattern += pattern;
      patterns_.push_back({tables_.Reserve(pattern.size()), pattern.size()});
      tables_.Write(patterns_.back().offset, pattern);
    }
  }

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    uint64_t largest = 1;
    const auto note = [&](const Rows& rows) {
      largest = std::max(largest, rows.Count() * rows.width);
    };
    for (const CopyStep& copy : moves_.copies) note(copy.rows);
    for (const FillStep& fill : moves_.fills) note(fill.rows);
    const Dim3 grid = {static_cast<uint32_t>((largest + kBytesABlock - 1) / kBytesABlock),
                       static_cast<uint32_t>(rows_.size())};
    return DescribeLaunch(tables_.AddressOf(offset_), grid, parameters);
  }

  bool ApplyChange(const BoundPlan::Change&) override {
    auto row = rows_.begin();
    for (const CopyStep& copy : moves_.copies) {
      *row++ = RowOf(copy.rows, RowsAt(copy.from, copy.from_strides),
                     RowsAt(copy.to, copy.to_strides), 0, copy.guard.address());
    }
    auto pattern = patterns_.begin();
    for (const FillStep& fill : moves_.fills) {
      *row++ = RowOf(fill.rows, {tables_.AddressOf(pattern->offset)}, RowsAt(fill.to, fill.strides),
                     pattern->bytes, fill.guard.address());
      ++pattern;
    }
    tables_.Write(offset_, {reinterpret_cast<const char*>(rows_.data()),
                            rows_.size() * sizeof(device::MoveRow)});
    return false;
  }

 private:
  static constexpr uint64_t kBytesABlock = 2 * kBlockThreads * kLargestUnit;

  struct Pattern {
    uint64_t offset;
    uint64_t bytes;
  };

  device::MoveRow RowOf(const Rows& rows, const device::StridedRows& from,
                        const device::StridedRows& to, uint64_t period,
                        const std::optional<Address>& guard) const {
    return {{ShapeOf(rows, BitsOf(from) | BitsOf(to) | period), from, to},
            period,
            guard ? reinterpret_cast<const device::U64*>(RowsAt(*guard, {}).first) : nullptr};
  }

  const MovesStep& moves_;
  Tables& tables_;
  std::vector<device::MoveRow> rows_;
  std::vector<Pattern> patterns_;  // Each fill's element, repeated if it is smaller than a unit.
  uint64_t offset_;
};

class VerifyNode final : public BuiltInNode<device::VerifyArguments> {
 public:
  static constexpr char kKernel[] = "WeftVerify";
  VerifyNode(QueueContext& context, BoundStepId id, CUfunction function)
      : BuiltInNode(context, id, function) {}

  absl::Status Describe(CUgraphNodeParams& parameters) override {
    using enum VerifyStep::Test;
    using Arguments = device::VerifyArguments;
    const auto& verify = action<VerifyStep>();
    const auto bytes_at = [&](const Address& address) {
      return reinterpret_cast<const unsigned char*>(context_.bound.AddressOf(address));
    };
    const uint64_t element_bytes = verify.test == kWritten ? verify.element_bytes : 1;
    const Arguments arguments = {.test = verify.test == kEqual    ? Arguments::kEqual
                                         : verify.test == kIntact ? Arguments::kIntact
                                                                  : Arguments::kWritten,
                                 .first_poison = VerifyStep::kFirstPoison,
                                 .second_poison = VerifyStep::kSecondPoison,
                                 .a = bytes_at(verify.a),
                                 .b = verify.test == kIntact ? nullptr : bytes_at(verify.b),
                                 .elements = verify.bytes / element_bytes,
                                 .element_bytes = element_bytes,
                                 .failure = context_.SiteOf(id_)};
    return DescribeLaunch(arguments, GridFor(arguments.elements), parameters);
  }

  bool MayFail() const override { return true; }
  absl::Status Explain(int32_t) const override {
    return Problem(context_.bound.plan(), action<VerifyStep>().failure);
  }
};

template <typename Kind>
absl::StatusOr<std::unique_ptr<Node>> MakeBuiltIn(QueueContext& context, const Gpu& gpu,
                                                  BoundStepId id) {
  WEFT_ASSIGN_OR_RETURN(const CUfunction function,
                        context.machine.BuiltIn(gpu, "steps", Kind::kKernel));
  return std::make_unique<Kind>(context, id, function);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Node>> MakeMemoryNode(QueueContext& context, BoundStepId id) {
  const Step& step = context.bound.step(id);
  const Gpu& gpu = context.machine.At(step.place);
  if (const auto* copy = std::get_if<CopyStep>(&step.action)) {
    if (copy->rows.width * copy->rows.Count() == 0) return nullptr;
    if (copy->rows.Count() > 1) return MakeBuiltIn<CopyNode>(context, gpu, id);
    const Place from = context.bound.plan().PlaceOf(copy->from.buffer);
    if (!context.machine.CopiesDirectly(from, context.bound.plan().PlaceOf(copy->to.buffer))) {
      WEFT_ASSIGN_OR_RETURN(PinnedMemory staging,
                            AllocatePinned(gpu, std::min(kStagingBytes, copy->rows.width)));
      return std::make_unique<StagedCopyNode>(context.bound, context.machine.At(from), gpu, *copy,
                                              std::move(staging));
    }
    return std::make_unique<MemcpyNode>(context.bound, gpu, copy->from, copy->to, copy->rows.width);
  }
  if (const auto* fill = std::get_if<FillStep>(&step.action)) {
    if (fill->rows.width * fill->rows.Count() == 0) return nullptr;
    const std::optional<uint32_t> unit = MemsetUnit(*fill);
    if (!unit) return MakeBuiltIn<FillNode>(context, gpu, id);
    return std::make_unique<MemsetNode>(context.bound, gpu, *fill,
                                        context.bound.arguments(id).substr(0, *unit));
  }
  if (std::holds_alternative<MovesStep>(step.action))
    return MakeBuiltIn<MovesNode>(context, gpu, id);
  if (const auto* symbol = std::get_if<SymbolStep>(&step.action)) {
    WEFT_ASSIGN_OR_RETURN(char* variable, context.kernels.VariableFor(*symbol, step.place));
    const uint64_t bytes = context.bound.plan().buffers[symbol->from].bytes;
    if (bytes == 0) return nullptr;
    return std::make_unique<MemcpyNode>(context.bound, gpu, Address{symbol->from}, variable, bytes);
  }
  if (std::get<VerifyStep>(step.action).bytes == 0) return nullptr;
  return MakeBuiltIn<VerifyNode>(context, gpu, id);
}

}  // namespace weft::cuda
