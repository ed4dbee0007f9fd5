#include "server/worker/backend/cuda/repeater.h"

#include <algorithm>

#include "server/worker/backend/program.h"

namespace weft::cuda {
namespace {

// A longer body would run too slowly to be unrolled anyway.
constexpr size_t kMaxStepsToUnroll = 12;

bool MayUnroll(const SimpleLoop& loop) {
  const auto* count = std::get_if<int64_t>(&loop.count.count);
  if (count != nullptr && *count < device::kPassesBeforeUnrolling + device::kUnrolledPasses)
    return false;
  return !loop.body.steps.empty() && loop.body.steps.size() <= kMaxStepsToUnroll &&
         loop.body.bytes_copied == 0 && std::ranges::all_of(loop.body.steps, [&](const Step& step) {
           const auto* launch = std::get_if<LaunchStep>(&step.action);
           // Only these have a predicate.
           return launch != nullptr && launch->shape.grid.Volume() > 0 &&
                  (loop.test == nullptr || launch->stages > 0 || launch->is_specialised());
         });
}

// True if WeftOpenPass must run between unrolled passes, to count them or to test the flag.
// Otherwise each block of the first step tests the flag, and that step tells the later ones.
bool NeedsOpener(const SimpleLoop& loop) {
  const auto& steps = loop.body.steps;
  if (std::ranges::any_of(steps, [&](const Step& step) { return loop.ReadsIndex(step); })) {
    return true;
  }
  const auto roots = std::ranges::count_if(steps, [](const Step& s) { return s.after.empty(); });
  return loop.test != nullptr && (roots > 1 || loop.ChangesFlag(steps.front()));
}

// The steps that must finish before WeftRepeat decides on the next pass. The last steps are left
// out where possible, so the decision overlaps them and delays a pause little. Empty means all
// steps.
std::vector<StepId> StepsBeforeDecision(const SimpleLoop& loop) {
  const auto& steps = loop.body.steps;
  IdVector<StepId, char> needed(steps.size());
  for (const Step& step : steps) {
    for (const StepId earlier : step.after) needed[earlier] = 1;
  }
  IdVector<StepId, char> implied(steps.size());
  std::vector<StepId> before;
  for (uint32_t number = steps.size(); number-- > 0;) {
    const StepId id{number};
    if (needed[id] == 0 && !loop.ChangesFlag(steps[id]) && !loop.ReadsIndex(steps[id])) continue;
    if (implied[id] == 0) before.push_back(id);
    for (const StepId earlier : steps[id].after) implied[earlier] = 1;
  }
  return before;
}

}  // namespace

Repeater::Repeater(QueueContext& context, const Gpu& gpu, const SimpleLoop& loop, uint32_t run)
    : context_(context),
      gpu_(gpu),
      loop_(loop),
      run_(run),
      unrolls_(MayUnroll(loop)),
      offset_(context.TablesOn(gpu).Reserve(sizeof(device::Loop))) {}

device::Loop* Repeater::OnDevice() const {
  return reinterpret_cast<device::Loop*>(context_.TablesOn(gpu_).AddressOf(offset_));
}

absl::Status Repeater::AddPass(CUgraph body, device::RepeatArguments repeat,
                               AddBlock add_block) const {
  WEFT_ASSIGN_OR_RETURN(const AddedBlock pass, add_block(body, run_, {}));
  repeat.uncounted_passes = 1;
  return AddRepeat(body, pass, repeat);
}

absl::Status Repeater::AddUnrolledBody(CUgraph body, device::RepeatArguments repeat,
                                       AddBlock add_block) const {
  const bool has_opener = NeedsOpener(loop_);
  device::OpenArguments open = {OnDevice(), repeat.counters + loop_.count.counter};
  WEFT_ASSIGN_OR_RETURN(AddedBlock pass, add_block(body, run_, {.unrolled = true}));
  for (uint32_t number = 1; number < device::kUnrolledPasses; ++number) {
    BlockOptions options = {.after = pass.ends, .follows_itself = !has_opener, .unrolled = true};
    if (has_opener) {
      WEFT_ASSIGN_OR_RETURN(
          const CUgraphNode opener,
          AddControlKernel(context_, gpu_, body, pass.ends, "WeftOpenPass", &open));
      options.after = {opener};
    }
    if (loop_.test != nullptr) {
      options.later_predicate = &OnDevice()->by_verdict;
      options.first_predicate = has_opener ? options.later_predicate : &OnDevice()->by_flag;
    }
    WEFT_ASSIGN_OR_RETURN(pass, add_block(body, run_, options));
  }
  repeat.uncounted_passes = has_opener ? 1 : device::kUnrolledPasses;
  repeat.ends_unrolled_body = true;
  return AddRepeat(body, pass, repeat);
}

absl::Status Repeater::AddRepeat(CUgraph body, const AddedBlock& last,
                                 device::RepeatArguments repeat) const {
  repeat.loop = OnDevice();
  repeat.counter = loop_.count.counter;
  repeat.head = loop_.head;
  repeat.bytes_copied = loop_.body.bytes_copied;
  std::vector<CUgraphNode> after;
  for (const StepId step : StepsBeforeDecision(loop_)) after.push_back(last.steps[Number(step)]);
  Deduplicate(after);
  return AddControlKernel(context_, gpu_, body, after.empty() ? last.ends : after, "WeftRepeat",
                          &repeat)
      .status();
}

void Repeater::Prepare(const device::Operation& at_head, const Position& from) {
  device::U64* const verdict = &OnDevice()->verdict;
  device::Loop loop = {
      .by_verdict = {verdict, 1, nullptr},
      .limit = PassCount(loop_.plan, loop_.count, context_.bound.parameters(), from)};
  if (loop_.test != nullptr) {
    loop.by_flag = {reinterpret_cast<const device::U64*>(at_head.address), at_head.value, verdict};
  }
  context_.TablesOn(gpu_).Write(offset_, {reinterpret_cast<const char*>(&loop), sizeof loop});
}

absl::StatusOr<CUgraphNode> AddControlKernel(QueueContext& context, const Gpu& gpu, CUgraph graph,
                                             std::span<const CUgraphNode> after, const char* name,
                                             void* arguments, uint32_t threads) {
  WEFT_ASSIGN_OR_RETURN(const CUfunction function, context.machine.BuiltIn(gpu, "control", name));
  return AddNode(graph, after, KernelParameters(function, {.block = {threads}}, &arguments));
}

}  // namespace weft::cuda
