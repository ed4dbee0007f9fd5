#include "server/worker/backend/cuda/controller.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <set>
#include <span>

#include "server/worker/backend/program.h"

namespace weft::cuda {
namespace {

using device::Operation;

static_assert(kMaxDeviceEmitBytes + device::kRingCell <= device::kRingBytes);
// The kernel reads flags and emitted values in whole words and cells.
static_assert(kBufferAlignment % device::kRingCell == 0);

template <typename T>
std::string_view BytesOf(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

absl::StatusOr<CUgraphConditionalHandle> MakeHandle(const Gpu& gpu, CUgraph graph,
                                                    bool set_at_launch = false) {
  CUgraphConditionalHandle handle = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphConditionalHandleCreate, &handle, graph, gpu.context(),
                               set_at_launch, set_at_launch ? CU_GRAPH_COND_ASSIGN_DEFAULT : 0));
  return handle;
}

// Returns the new node's body graphs.
absl::StatusOr<std::vector<CUgraph>> AddConditional(const Gpu& gpu, CUgraph graph,
                                                    CUgraphConditionalNodeType type,
                                                    CUgraphConditionalHandle handle,
                                                    uint32_t bodies = 1,
                                                    CUgraphNode after = nullptr) {
  CUgraphNodeParams parameters = {};
  parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  parameters.conditional = {.handle = handle, .type = type, .size = bodies, .ctx = gpu.context()};
  CUgraphNode node = nullptr;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphAddNode, &node, graph, after ? &after : nullptr, nullptr,
                               after ? 1 : 0, &parameters));
  const CUgraph* first = parameters.conditional.phGraph_out;
  return std::vector(first, first + bodies);
}

// Returns the new node's body graph, and sets `handle`.
absl::StatusOr<CUgraph> AddWhile(const Gpu& gpu, CUgraph graph, device::U64& handle) {
  WEFT_ASSIGN_OR_RETURN(handle, MakeHandle(gpu, graph));
  WEFT_ASSIGN_OR_RETURN(const auto bodies,
                        AddConditional(gpu, graph, CU_GRAPH_COND_TYPE_WHILE, handle));
  return bodies[0];
}

}  // namespace

Controller::Controller(QueueContext& context, const Segment& segment,
                       absl::FunctionRef<bool(uint32_t)> may_fail)
    : context_(context),
      plan_(context.bound.plan()),
      segment_(segment),
      gpu_(context.machine.At(*segment.driver)),
      tables_(context.TablesOn(gpu_)),
      counter_count_(context.counter_count),
      operations_(segment.end - segment.begin),
      state_offset_(tables_.Reserve(sizeof(device::ControlState))),
      counters_offset_(tables_.Reserve(counter_count_ * sizeof(int64_t))),
      operations_offset_(tables_.Reserve(operations_.size() * sizeof(Operation))) {
  for (uint32_t at = segment.begin; at < segment.end; ++at) {
    emits_ |= std::holds_alternative<instruction::Emit>(plan_.program[at]);
    if (const auto* run = std::get_if<instruction::Run>(&plan_.program[at])) {
      OperationAt(at) = {.kind = may_fail(at) ? Operation::kRunThatMayFail : Operation::kRun,
                         .index = static_cast<uint32_t>(runs_.size()),
                         .has_own_loop = CanFollowItself(at),
                         .value = plan_.blocks[run->block].bytes_copied};
      runs_.push_back(at);
      const std::optional<SimpleLoop> loop = SimpleLoop::Around(plan_, at);
      if (!loop || may_fail(at)) continue;
      if (repeaters_.try_emplace(at, context, gpu_, *loop, at).first->second.unrolls()) {
        unrolled_runs_.push_back(at);
      }
    }
  }
}

const int64_t* Controller::live_counters() const {
  return reinterpret_cast<const int64_t*>(tables_.AddressOf(counters_offset_));
}

bool Controller::CanFollowItself(uint32_t run) const {
  std::set<uint32_t> seen;
  for (std::vector<uint32_t> open = {run + 1}; !open.empty();) {
    const uint32_t at = open.back();
    open.pop_back();
    if (at == run) return true;
    if (at == segment_.end || !seen.insert(at).second) continue;
    std::visit(Overloaded{
                   [](const instruction::Run&) {},
                   [](const instruction::Fail&) {},
                   [&](const instruction::Jump& jump) { open.push_back(jump.target); },
                   [&](const instruction::NextPass& pass) { open.push_back(pass.target); },
                   [&](const auto& other) {
                     if constexpr (requires { other.target; }) open.push_back(other.target);
                     open.push_back(at + 1);
                   },
               },
               plan_.program[at]);
  }
  return false;
}

absl::Status Controller::BuildInto(CUgraph graph, AddBlock add_block) {
  if (shared_ == nullptr) {
    WEFT_ASSIGN_OR_RETURN(ring_, AllocatePinned(gpu_, emits_ ? device::kRingBytes : 0));
    WEFT_ASSIGN_OR_RETURN(
        shared_, AllocatePinned(gpu_, sizeof(device::Mailbox) + counter_count_ * sizeof(int64_t)));
  }
  WEFT_ASSIGN_OR_RETURN(const auto loop, MakeHandle(gpu_, graph, /*set_at_launch=*/true));
  WEFT_ASSIGN_OR_RETURN(const auto body,
                        AddConditional(gpu_, graph, CU_GRAPH_COND_TYPE_WHILE, loop));
  if (runs_.empty()) return AddControl(body[0], {}, loop, 0, device::kNoCase).status();

  WEFT_ASSIGN_OR_RETURN(const auto choice, MakeHandle(gpu_, body[0]));
  WEFT_ASSIGN_OR_RETURN(const CUgraphNode control,
                        AddControl(body[0], {}, loop, choice, device::kNoCase));
  WEFT_ASSIGN_OR_RETURN(const auto cases, AddConditional(gpu_, body[0], CU_GRAPH_COND_TYPE_SWITCH,
                                                         choice, CaseCount(), control));
  for (const uint32_t run : runs_) {
    WEFT_RETURN_IF_ERROR(repeaters_.contains(run) ? AddSimpleLoop(cases, run, add_block)
                                                  : AddCase(cases, run, add_block));
  }
  return absl::OkStatus();
}

absl::Status Controller::AddCase(std::span<const CUgraph> cases, uint32_t run, AddBlock add_block) {
  Operation& operation = OperationAt(run);
  const CUgraph graph = cases[operation.index];
  if (!operation.has_own_loop) return add_block(graph, run, {}).status();
  WEFT_ASSIGN_OR_RETURN(const CUgraph body, AddWhile(gpu_, graph, operation.handle));
  WEFT_ASSIGN_OR_RETURN(const AddedBlock block, add_block(body, run, {}));
  return AddControl(body, block.ends, operation.handle, 0, operation.index).status();
}

absl::Status Controller::AddSimpleLoop(std::span<const CUgraph> cases, uint32_t run,
                                       AddBlock add_block) {
  const Repeater& repeater = repeaters_.at(run);
  device::RepeatArguments repeat = {
      .state = reinterpret_cast<device::ControlState*>(tables_.AddressOf(state_offset_)),
      .counters = reinterpret_cast<long long*>(tables_.AddressOf(counters_offset_)),
      .mailbox = &mailbox()};
  if (repeater.unrolls()) {
    repeat.unrolled_case =
        runs_.size() + (std::ranges::lower_bound(unrolled_runs_, run) - unrolled_runs_.begin());
    WEFT_ASSIGN_OR_RETURN(const CUgraph body,
                          AddWhile(gpu_, cases[repeat.unrolled_case], repeat.unrolled_handle));
    repeat.handle = repeat.unrolled_handle;
    WEFT_RETURN_IF_ERROR(repeater.AddUnrolledBody(body, repeat, add_block));
  }
  Operation& operation = OperationAt(run);
  WEFT_ASSIGN_OR_RETURN(const CUgraph pass,
                        AddWhile(gpu_, cases[operation.index], operation.handle));
  repeat.handle = operation.handle;
  return repeater.AddPass(pass, repeat, add_block);
}

absl::StatusOr<CUgraphNode> Controller::AddControl(CUgraph graph,
                                                   const std::vector<CUgraphNode>& after,
                                                   device::U64 loop, device::U64 choice,
                                                   uint32_t own_case) {
  device::ControlArguments arguments = {
      .state = reinterpret_cast<device::ControlState*>(tables_.AddressOf(state_offset_)),
      .counters = reinterpret_cast<long long*>(tables_.AddressOf(counters_offset_)),
      .operations = reinterpret_cast<Operation*>(tables_.AddressOf(operations_offset_)),
      .begin = segment_.begin,
      .end = segment_.end,
      .counter_count = counter_count_,
      .case_count = CaseCount(),
      .mailbox = &mailbox(),
      .reported_counters = reinterpret_cast<long long*>(reported_counters()),
      .ring = ring_.get(),
      .failure = context_.failure_word,
      .loop = loop,
      .choice = choice,
      .own_case = own_case};
  return AddControlKernel(context_, gpu_, graph, after, "WeftControl", &arguments,
                          emits_ ? device::kControlThreads : 1);
}

Operation Controller::Resolve(const Instruction& next, const Position& from) const {
  const BoundPlan& bound = context_.bound;
  return std::visit<Operation>(
      Overloaded{
          [](const instruction::ResetCounter& reset) {
            return Operation{.kind = Operation::kResetCounter, .index = reset.counter};
          },
          [&](const instruction::JumpIfCounted& jump) {
            return Operation{
                .kind = Operation::kJumpIfCounted,
                .index = jump.counter,
                .target = jump.target,
                .value = static_cast<uint64_t>(PassCount(plan_, jump, bound.parameters(), from))};
          },
          [&](const instruction::JumpIfClear& jump) {
            const uint64_t in_flag = UINT64_MAX >> (64 - 8 * plan_.buffers[jump.flag].bytes);
            return Operation{.kind = Operation::kJumpIfClear,
                             .target = jump.target,
                             .value = jump.mask & in_flag,
                             .address = bound.AddressOf(jump.flag)};
          },
          [](const instruction::Jump& jump) {
            return Operation{.kind = Operation::kJump, .target = jump.target};
          },
          [](const instruction::NextPass& pass) {
            return Operation{
                .kind = Operation::kNextPass, .index = pass.counter, .target = pass.target};
          },
          [&](const instruction::Emit& emit) {
            return Operation{.kind = Operation::kEmit,
                             .value = emit.value ? plan_.buffers[*emit.value].bytes : 0,
                             .address = emit.value ? bound.AddressOf(*emit.value) : nullptr};
          },
          [](const auto&) { return Operation{.kind = Operation::kStop}; },
      },
      next);
}

void Controller::Prepare(const Position& from) {
  for (uint32_t at = segment_.begin; at < segment_.end; ++at) {
    if (!std::holds_alternative<instruction::Run>(plan_.program[at])) {
      OperationAt(at) = Resolve(plan_.program[at], from);
    }
  }
  for (auto& [run, repeater] : repeaters_) repeater.Prepare(OperationAt(repeater.head()), from);
  const device::ControlState state = {.next = from.next};
  tables_.Write(state_offset_, BytesOf(std::span(&state, 1)));
  tables_.Write(counters_offset_, BytesOf(std::span(from.counters)));
  tables_.Write(operations_offset_, BytesOf(std::span(operations_)));
  mailbox() = {.lease = 1};
}

void Controller::RenewLease() {
  const std::atomic_ref lease(mailbox().lease);
  if (const uint64_t last = lease; last != 0) lease.store(last + 1, std::memory_order_relaxed);
}

void Controller::AskToYield() { std::atomic_ref(mailbox().lease) = 0; }

std::optional<EmittedValue> Controller::TakeEmit() {
  const std::atomic_ref read(mailbox().ring_read);
  if (read == std::atomic_ref(mailbox().ring_written)) return std::nullopt;
  const std::string_view ring(ring_.get(), device::kRingBytes);
  uint32_t at = 0;
  std::memcpy(&at, &ring[read % ring.size()], sizeof at);
  const auto& emit = std::get<instruction::Emit>(plan_.program.at(at));
  const uint64_t bytes = OperationAt(at).value;

  EmittedValue value = {emit.task,
                        std::string(ring.substr((read + device::kRingCell) % ring.size(), bytes))};
  value.bytes += ring.substr(0, bytes - value.bytes.size());
  read += (1 + (bytes + device::kRingCell - 1) / device::kRingCell) * device::kRingCell;
  return value;
}

DriveResult Controller::Result() const {
  return {{mailbox().next, {reported_counters(), reported_counters() + counter_count_}},
          mailbox().bytes_copied};
}

}  // namespace weft::cuda
