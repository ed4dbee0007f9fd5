#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/graph/checks.h"
#include "core/plan/plan.h"
#include "server/worker/backend/backend.h"
#include "server/worker/backend/call_addresses.h"

namespace weft {

// Numbers the steps of all Run instructions, in the program's order.
enum class BoundStepId : uint32_t {};

// A plan with one execution queue's addresses, parameters and loop indices filled in. Changing a
// value takes time in proportion to its uses, except that the first two changes of address scan the
// whole plan. The plan must outlive this object.
class BoundPlan {
 public:
  struct Change {
    BoundStepId step{};
    // The argument bytes that may differ.
    uint32_t begin = UINT32_MAX;
    uint32_t end = 0;
  };

  // Kernels' checks report to `failed_check`, which must be in memory that they can reach.
  BoundPlan(const Plan& plan, FailedCheck& failed_check);

  const Plan& plan() const { return plan_; }
  std::string_view parameters() const { return parameters_; }
  // It may be asked while kernels run.
  bool HasFailed() const { return std::atomic_ref(failed_check_.task) != 0; }
  uint32_t step_count() const { return steps_.size(); }

  // The steps of instructions [a, b) are [FirstStep(a), FirstStep(b)).
  uint32_t FirstStep(uint32_t instruction) const { return first_steps_[instruction]; }
  const Step& step(BoundStepId id) const { return *steps_[id].step; }
  // The argument bytes of a launch or a capture, or a fill's value. Their address never changes.
  std::string_view arguments(BoundStepId id) const { return steps_[id].arguments; }

  char* AddressOf(BufferId buffer) const;
  char* AddressOf(const Address& address) const {
    return AddressOf(address.buffer) + address.offset;
  }
  CallAddresses AddressesOf(const CallStep& call) const;

  void Bind(std::span<const RegionBinding> changed, std::string_view parameters);
  // Sets the loop indices of one Run's steps. If `live` is set, kernels read them from there.
  void BindCounters(uint32_t instruction, std::span<const int64_t> counters,
                    const int64_t* live = nullptr);

  // Works out the late values of one Run's steps. An error names the task.
  absl::Status BindLateValues(uint32_t instruction, std::span<const int64_t> counters);

  // The steps that have changed since the last call.
  std::vector<Change> TakeChanges();

 private:
  static constexpr uint32_t kUnchanged = UINT32_MAX;

  struct BoundStep {
    const Step* step;
    std::string arguments;
    uint32_t change = kUnchanged;  // In changes_.
  };
  struct Use {
    BoundStepId step;
    const Patch* patch;  // Null if the step itself names a buffer.
  };

  // A copy of a step, with its late values as they were last worked out.
  struct LateStep {
    BoundStepId id{};
    Step step;
    std::vector<std::optional<int64_t>> values;
  };

  void SetLate(LateStep& late, const LateValue& where, int64_t value);
  const char* PointerOf(const Use& use) const;
  void AddStep(uint32_t instruction, const Step& step);
  template <typename Visit>
  void ForEachRegionUse(const Visit& visit) const;
  void BindFirst(std::span<const RegionBinding> bindings);
  void IndexRegionUses();
  void WriteAddress(const Use& use);
  Change& ChangeOf(BoundStepId id);
  void Write(const Use& use, const void* value, uint32_t bytes);

  const Plan& plan_;
  FailedCheck& failed_check_;
  IdVector<BoundStepId, BoundStep> steps_;
  std::vector<uint32_t> first_steps_;
  bool bound_ = false;
  // All uses, sorted by region, and each region's first index. Empty for a plan that runs once.
  std::vector<Use> region_uses_;
  std::vector<size_t> region_starts_;
  std::vector<std::vector<Use>> parameter_uses_;
  std::vector<std::vector<Use>> counter_uses_;                      // By instruction.
  std::vector<std::vector<std::unique_ptr<LateStep>>> late_steps_;  // By instruction.

  IdVector<RegionId, char*> regions_;
  std::string parameters_;
  std::vector<Change> changes_;
};

}  // namespace weft
