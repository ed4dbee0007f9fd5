#include "core/plan/cost.h"

#include <algorithm>

#include "core/plan/chain_table.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

constexpr double kFlopsPerMicrosecond = 50e6;
constexpr double kDeviceBytesPerMicrosecond = 3e6;
constexpr double kBlockBytesPerMicrosecond = 25e3;  // What one block moves by itself.
constexpr double kLinkBytesPerMicrosecond = 50e3;   // Between the host and a device.
// However few its operations, a factorisation or a solve takes its rows in turn.
constexpr double kMicrosecondsPerFactoredRow = 0.4;
constexpr double kMicrosecondsPerSolvedRow = 0.25;

// Placement weighs a busy device against a transfer with these figures. Its choices are sensitive
// to them: with the bandwidths above, examples/big_product.yaml takes more steps on two devices.
constexpr double kAccessBytesPerMicrosecond = 2e6;
constexpr double kTransferBytesPerMicrosecond = 100e3;
constexpr double kTransferLatencyMicroseconds = 10;

constexpr double kTickMicroseconds = 10;
// Shorter steps delay each other too little to be worth ranking.
constexpr double kLeastMicrosecondsToRank = 50;

// A copy or memset node takes a microsecond or two, in which the link moves about this much.
constexpr uint64_t kMaxSmallMoveBytes = 64 << 10;
// Up to these extents a call keeps only a few multiprocessors busy.
constexpr int64_t kMaxSmallProductExtent = 256;
constexpr int64_t kMaxSmallSolveExtent = 128;
// Weft's own kernels run these batches, and beyond these extents single library calls are faster.
constexpr int64_t kMaxSmallSyrkExtent = 128;
constexpr int64_t kMaxSmallPotrfExtent = 96;

double CallMicroseconds(const CallSpec& spec) {
  const double m = spec.m, n = spec.n, k = spec.k;
  if (spec.name == "gemm") return 2 * m * n * k / kFlopsPerMicrosecond;
  if (spec.name == "syrk") return n * n * k / kFlopsPerMicrosecond;
  if (spec.name == "trsm")
    return (spec.right ? n : m) * (m * n / kFlopsPerMicrosecond + kMicrosecondsPerSolvedRow);
  if (spec.name != "potrf") return 0;
  return n * (n * n / 3 / kFlopsPerMicrosecond + kMicrosecondsPerFactoredRow);
}

// The largest extent up to which the routine has batches, or -1 if it has none.
int64_t MaxSmallExtent(std::string_view routine) {
  if (routine == "gemm" || routine == "gemv") return kMaxSmallProductExtent;
  if (routine == "syrk") return kMaxSmallSyrkExtent;
  if (routine == "trsm") return kMaxSmallSolveExtent;
  return routine == "potrf" ? kMaxSmallPotrfExtent : -1;
}

double BytesNamed(const Plan& plan, const Step& step) {
  double bytes = 0;
  ForEachBuffer(step, [&](BufferId buffer, bool) { bytes += plan.buffers[buffer].bytes; });
  return bytes;
}

// The time that a step takes, or 0 if it is small.
double Microseconds(const Plan& plan, const Step& step) {
  const auto at_full_speed = [&] { return BytesNamed(plan, step) / kDeviceBytesPerMicrosecond; };
  return std::visit(
      Overloaded{
          [&](const LaunchStep& launch) { return IsSmall(launch) ? 0 : at_full_speed(); },
          [&](const CopyStep& copy) {
            if (IsSmall(copy.rows)) return 0.0;
            const bool local = plan.PlaceOf(copy.from.buffer) == plan.PlaceOf(copy.to.buffer);
            return static_cast<double>(copy.rows.Count() * copy.rows.width) /
                   (local ? kDeviceBytesPerMicrosecond / 2 : kLinkBytesPerMicrosecond);
          },
          [&](const FillStep& fill) { return IsSmall(fill.rows) ? 0 : at_full_speed(); },
          [&](const CallStep& call) {
            if (IsSmall(call.spec)) return 0.0;
            return std::max(at_full_speed(), CallMicroseconds(call.spec));
          },
          [&](const CaptureStep&) { return at_full_speed(); }, [](const auto&) { return 0.0; }},
      step.action);
}

}  // namespace

// This takes a matrix call to do one multiply-add for each point of its extents.
double ArithmeticMicroseconds(const Task& task) {
  const auto* call = std::get_if<CallTask>(&task.work);
  if (call == nullptr || MaxSmallExtent(call->spec.name) < 0) return 0;
  const auto n = static_cast<double>(call->spec.n);
  const auto or_n = [&](int64_t extent) { return extent == 0 ? n : static_cast<double>(extent); };
  const double k = call->spec.name == "gemv" ? 1 : or_n(call->spec.k);
  return 2 * or_n(call->spec.m) * n * k / kFlopsPerMicrosecond;
}

double AccessMicroseconds(uint64_t bytes) {
  return static_cast<double>(bytes) / kAccessBytesPerMicrosecond;
}

double TransferMicroseconds(uint64_t bytes) {
  return kTransferLatencyMicroseconds + static_cast<double>(bytes) / kTransferBytesPerMicrosecond;
}

uint64_t BlocksOf(const LaunchStep& launch) {
  return launch.rows > 0 ? launch.shape.grid.y : launch.shape.grid.Volume();
}

bool IsSmall(const LaunchStep& launch) { return BlocksOf(launch) <= kMaxSmallLaunchBlocks; }

bool IsSmall(const CallSpec& call) {
  return std::max({call.m, call.n, call.k}) <= MaxSmallExtent(call.name);
}

bool IsSmall(const Rows& moved) { return moved.Count() * moved.width <= kMaxSmallMoveBytes; }

bool IsBrief(const Plan& plan, const Step& launch, const KernelFacts& kernel) {
  const LaunchShape& shape = std::get<LaunchStep>(launch.action).shape;
  const auto blocks = static_cast<double>(shape.grid.Volume());
  const double most =
      kTickMicroseconds * std::min(blocks * kBlockBytesPerMicrosecond, kDeviceBytesPerMicrosecond);
  return (kernel.bytes_of_a_thread != 0 &&
          blocks * shape.block.Volume() * kernel.bytes_of_a_thread <= most) ||
         BytesNamed(plan, launch) <= most;
}

double LaunchMicroseconds(const Plan& plan) {
  // A launch may touch only a little of the arrays that it names.
  constexpr double kMostBytesOfAThread = 32;
  std::vector<double> before(plan.program.size());  // The time up to each instruction.
  double time = 0;
  for (size_t at = 0; at < plan.program.size(); ++at) {
    before[at] = time;
    if (const auto* run = std::get_if<instruction::Run>(&plan.program[at])) {
      for (const Step& step : plan.blocks[run->block].steps) {
        const auto* launch = std::get_if<LaunchStep>(&step.action);
        if (launch == nullptr) continue;
        const double threads =
            static_cast<double>(launch->shape.grid.Volume()) * launch->shape.block.Volume();
        time += std::max(kLaunchMicroseconds,
                         std::min(Microseconds(plan, step),
                                  threads * kMostBytesOfAThread / kDeviceBytesPerMicrosecond));
      }
    } else if (const auto* next = std::get_if<instruction::NextPass>(&plan.program[at]);
               next != nullptr && next->target < at) {
      const auto* head = std::get_if<instruction::JumpIfCounted>(&plan.program[next->target]);
      if (const auto* count = head == nullptr ? nullptr : std::get_if<int64_t>(&head->count))
        time += (time - before[next->target]) * static_cast<double>(*count - 1);
    }
  }
  return time;
}

IdVector<StepId, uint32_t> ReadyTimes(const Plan& plan, const Block& block) {
  IdVector<StepId, uint32_t> ready;
  IdVector<StepId, uint32_t> done;
  ready.reserve(block.steps.size());
  done.reserve(block.steps.size());
  for (const Step& step : block.steps) {
    uint32_t time = 0;
    for (const StepId earlier : step.after) time = std::max(time, done[earlier]);
    ready.push_back(time);
    done.push_back(
        std::min<double>(time + Microseconds(plan, step) / kTickMicroseconds, UINT32_MAX));
  }
  return ready;
}

IdVector<StepId, uint8_t> Urgencies(const Plan& plan, const Block& block) {
  IdVector<StepId, double> times;
  IdVector<StepId, double> earliest_ends;
  double longest = 0;
  double whole = 0;
  for (const Step& step : block.steps) {
    double start = 0;
    for (const StepId earlier : step.after) start = std::max(start, earliest_ends[earlier]);
    times.push_back(Microseconds(plan, step));
    earliest_ends.push_back(start + times.back());
    longest = std::max(longest, times.back());
    whole = std::max(whole, earliest_ends.back());
  }
  if (longest < kLeastMicrosecondsToRank) return {};

  IdVector<StepId, double> latest_ends(block.steps.size(), whole);
  IdVector<StepId, uint8_t> urgencies(block.steps.size());
  bool long_step_can_wait = false;
  for (uint32_t number = block.steps.size(); number-- > 0;) {
    const StepId id{number};
    for (const StepId earlier : block.steps[id].after) {
      latest_ends[earlier] = std::min(latest_ends[earlier], latest_ends[id] - times[id]);
    }
    // Slack is in multiples of the longest step. Each threshold that it reaches costs one level.
    static constexpr double kSlacks[kMostUrgent] = {0.01, 1, 2, 4, 8};
    const double slack = (latest_ends[id] - earliest_ends[id]) / longest;
    urgencies[id] = std::end(kSlacks) - std::ranges::upper_bound(kSlacks, slack);
    long_step_can_wait |= urgencies[id] < kMostUrgent && times[id] >= kLeastMicrosecondsToRank;
  }
  if (!long_step_can_wait) return {};
  return urgencies;
}

}  // namespace weft
