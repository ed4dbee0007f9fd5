#include "core/plan/passes/cost.h"

#include <algorithm>

#include "core/plan/chain_table.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

constexpr double kTickMicroseconds = 10;
constexpr double kDeviceBytesAMicrosecond = 3e6;
constexpr double kBlockBytesAMicrosecond = 25e3;  // What one block moves by itself.
constexpr double kLinkBytesAMicrosecond = 50e3;   // Between the host and a device.
constexpr double kFlopsAMicrosecond = 50e6;
// However few its operations, a factorisation or a solve takes its rows in turn.
constexpr double kMicrosecondsAFactoredRow = 0.4;
constexpr double kMicrosecondsASolvedRow = 0.25;
// Shorter steps hold each other up too little to be worth an order.
constexpr double kLeastMicrosecondsToRank = 50;

// A copy or memset node takes a microsecond or two, in which the stage moves about this much.
constexpr uint64_t kMaxSmallMoveBytes = 64 << 10;
// Up to these extents a call keeps only a few multiprocessors busy.
constexpr int64_t kMaxSmallProductExtent = 256;
constexpr int64_t kMaxSmallSolveExtent = 128;
// These batches are by Weft's own kernels, which beyond this lose to the libraries' single calls.
constexpr int64_t kMaxSmallSyrkExtent = 128;
constexpr int64_t kMaxSmallPotrfExtent = 96;

double ArithmeticMicroseconds(const CallSpec& spec) {
  const double m = spec.m, n = spec.n, k = spec.k;
  switch (spec.routine) {
    case Routine::kGemm:
      return 2 * m * n * k / kFlopsAMicrosecond;
    case Routine::kSyrk:
      return n * n * k / kFlopsAMicrosecond;
    case Routine::kTrsm:
      return (spec.right ? n : m) * (m * n / kFlopsAMicrosecond + kMicrosecondsASolvedRow);
    case Routine::kPotrf:
      return n * (n * n / 3 / kFlopsAMicrosecond + kMicrosecondsAFactoredRow);
    default:
      return 0;
  }
}

double BytesNamed(const Plan& plan, const Step& step) {
  double bytes = 0;
  ForEachBuffer(step, [&](BufferId buffer, bool) { bytes += plan.buffers[buffer].bytes; });
  return bytes;
}

// 0 for a small step.
double Microseconds(const Plan& plan, const Step& step) {
  const auto at_full_speed = [&] { return BytesNamed(plan, step) / kDeviceBytesAMicrosecond; };
  return std::visit(
      Overloaded{
          [&](const LaunchStep& launch) { return IsSmall(launch) ? 0 : at_full_speed(); },
          [&](const CopyStep& copy) {
            if (IsSmall(copy.rows)) return 0.0;
            const bool local = plan.PlaceOf(copy.from.buffer) == plan.PlaceOf(copy.to.buffer);
            return static_cast<double>(copy.rows.Count() * copy.rows.width) /
                   (local ? kDeviceBytesAMicrosecond / 2 : kLinkBytesAMicrosecond);
          },
          [&](const FillStep& fill) { return IsSmall(fill.rows) ? 0 : at_full_speed(); },
          [&](const CallStep& call) {
            if (IsSmall(call.spec)) return 0.0;
            return std::max(at_full_speed(), ArithmeticMicroseconds(call.spec));
          },
          [&](const CaptureStep&) { return at_full_speed(); }, [](const auto&) { return 0.0; }},
      step.action);
}

}  // namespace

uint64_t BlocksOf(const LaunchStep& launch) {
  return launch.rows > 0 ? launch.shape.grid.y : launch.shape.grid.Volume();
}

bool IsSmall(const LaunchStep& launch) { return BlocksOf(launch) <= kMaxSmallLaunchBlocks; }

bool IsSmall(const CallSpec& call) {
  const int64_t extent = std::max({call.m, call.n, call.k});
  switch (call.routine) {
    case Routine::kGemm:
    case Routine::kGemv:
      return extent <= kMaxSmallProductExtent;
    case Routine::kSyrk:
      return extent <= kMaxSmallSyrkExtent;
    case Routine::kTrsm:
      return extent <= kMaxSmallSolveExtent;
    case Routine::kPotrf:
      return extent <= kMaxSmallPotrfExtent;
    default:
      return false;
  }
}

bool IsSmall(const Rows& moved) { return moved.Count() * moved.width <= kMaxSmallMoveBytes; }

bool IsBrief(const Plan& plan, const Step& launch) {
  const auto blocks = static_cast<double>(std::get<LaunchStep>(launch.action).shape.grid.Volume());
  return BytesNamed(plan, launch) <=
         kTickMicroseconds * std::min(blocks * kBlockBytesAMicrosecond, kDeviceBytesAMicrosecond);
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
    // In times of the longest step. Each of these that it passes costs a level.
    static constexpr double kSlacks[kMostUrgent] = {0.01, 1, 2, 4, 8};
    const double slack = (latest_ends[id] - earliest_ends[id]) / longest;
    urgencies[id] = std::end(kSlacks) - std::ranges::upper_bound(kSlacks, slack);
    long_step_can_wait |= urgencies[id] < kMostUrgent && times[id] >= kLeastMicrosecondsToRank;
  }
  if (!long_step_can_wait) return {};
  return urgencies;
}

}  // namespace weft
