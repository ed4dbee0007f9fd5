#include "server/worker/backend/bound_plan.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/plan/steps.h"
#include "server/worker/backend/program.h"

namespace weft {

BoundPlan::BoundPlan(const Plan& plan, FailedCheck& failed_check)
    : plan_(plan),
      failed_check_(failed_check),
      counter_uses_(plan.program.size()),
      late_steps_(plan.program.size()),
      regions_(plan.regions.size()) {
  for (uint32_t at = 0; at < plan.program.size(); ++at) {
    first_steps_.push_back(steps_.size());
    if (const auto* run = std::get_if<instruction::Run>(&plan.program[at])) {
      for (const Step& step : plan.blocks[run->block].steps) AddStep(at, step);
    }
  }
  first_steps_.push_back(steps_.size());
}

void BoundPlan::AddStep(uint32_t instruction, const Step& planned) {
  const BoundStepId id = steps_.Add({.step = &planned});
  if (const size_t count = plan_.late_values[LateValuesOf(planned)].size(); count > 0) {
    late_steps_[instruction].push_back(
        std::make_unique<LateStep>(id, planned, std::vector<std::optional<int64_t>>(count)));
    steps_[id].step = &late_steps_[instruction].back()->step;
  }
  const Step& step = *steps_[id].step;
  const Arguments* const arguments = ArgumentsOf(step);
  if (arguments == nullptr) return;
  steps_[id].arguments = std::string_view(arguments->bytes);
  for (const Patch& patch : arguments->patches) {
    if (patch.kind == Patch::Kind::kParameter) {
      if (patch.index >= parameter_uses_.size()) parameter_uses_.resize(patch.index + 1);
      parameter_uses_[patch.index].push_back({id, &patch});
    } else if (patch.kind == Patch::Kind::kLoopIndex || patch.kind == Patch::Kind::kLoopValue) {
      counter_uses_[instruction].push_back({id, &patch});
    } else if (patch.kind == Patch::Kind::kFailedCheck) {
      const auto address = reinterpret_cast<uintptr_t>(&failed_check_);
      std::memcpy(steps_[id].arguments.data() + patch.at, &address, sizeof address);
    }
  }
}

// Calls visit(region, use).
template <typename Visit>
void BoundPlan::ForEachRegionUse(const Visit& visit) const {
  for (BoundStepId id{}; id < steps_.NextId(); id = BoundStepId{Number(id) + 1}) {
    const Step& step = *steps_[id].step;
    const auto use = [&](BufferId buffer, const Patch* patch) {
      visit(plan_.buffers[buffer].region, Use{id, patch});
    };
    const auto* verify = std::get_if<VerifyStep>(&step.action);
    if (const Arguments* const arguments = ArgumentsOf(step)) {
      for (const Patch& patch : arguments->patches) {
        if (patch.kind == Patch::Kind::kReadAddress || patch.kind == Patch::Kind::kWriteAddress)
          use(BufferId{patch.index}, &patch);
      }
      if (const auto* fill = std::get_if<FillStep>(&step.action)) use(fill->to.buffer, nullptr);
    } else if (verify != nullptr && verify->test == VerifyStep::Test::kIntact) {
      use(verify->a.buffer, nullptr);
    } else {
      ForEachBuffer(step, [&](BufferId buffer, bool) { use(buffer, nullptr); });
    }
  }
}

// A counting sort. Each region's entry advances from its start to the next region's start.
void BoundPlan::IndexRegionUses() {
  region_starts_.resize(regions_.size() + 2);
  ForEachRegionUse([&](RegionId region, const Use&) { ++region_starts_[Number(region) + 2]; });
  std::partial_sum(region_starts_.begin(), region_starts_.end(), region_starts_.begin());
  region_uses_.resize(region_starts_.back());
  ForEachRegionUse([&](RegionId region, const Use& use) {
    region_uses_[region_starts_[Number(region) + 1]++] = use;
  });
}

char* BoundPlan::AddressOf(BufferId buffer) const {
  char* region = regions_[plan_.buffers[buffer].region];
  return region == nullptr ? nullptr : region + plan_.buffers[buffer].offset;
}

CallAddresses BoundPlan::AddressesOf(const CallStep& call) const {
  CallAddresses addresses;
  for (const CallOperand& operand : call.operands) {
    addresses.operands.push_back(operand.buffer ? AddressOf(*operand.buffer) + operand.offset
                                                : nullptr);
  }
  for (const BufferId factor : call.factor_buffers) addresses.factors.push_back(AddressOf(factor));
  return addresses;
}

const char* BoundPlan::PointerOf(const Use& use) const {
  int64_t offset = 0;
  std::memcpy(&offset, &ArgumentsOf(*steps_[use.step].step)->bytes[use.patch->at], sizeof offset);
  return AddressOf(BufferId{use.patch->index}) + offset;
}

void BoundPlan::WriteAddress(const Use& use) {
  // The step counts as changed even at the same address, since a new slab may be mapped there.
  ChangeOf(use.step);
  if (use.patch == nullptr) return;
  const char* address = PointerOf(use);
  Write(use, &address, sizeof address);
}

void BoundPlan::BindFirst(std::span<const RegionBinding> bindings) {
  IdVector<RegionId, char> given(regions_.size(), 0);
  for (const RegionBinding& binding : bindings) given[binding.region] = 1;
  ForEachRegionUse([&](RegionId region, const Use& use) {
    if (given[region] == 0) return;
    Change& change = ChangeOf(use.step);
    if (use.patch == nullptr) return;
    std::string& arguments = steps_[use.step].arguments;
    const char* address = PointerOf(use);
    std::memcpy(arguments.data() + use.patch->at, static_cast<const void*>(&address),
                sizeof address);
    change = {use.step, 0, static_cast<uint32_t>(arguments.size())};
  });
}

void BoundPlan::Bind(std::span<const RegionBinding> changed, std::string_view parameters) {
  for (const RegionBinding& binding : changed) regions_[binding.region] = binding.address;
  if (!std::exchange(bound_, true)) {
    BindFirst(changed);
  } else {
    for (const RegionBinding& binding : changed) {
      if (region_starts_.empty()) IndexRegionUses();
      const size_t region = Number(binding.region);
      for (size_t at = region_starts_[region]; at < region_starts_[region + 1]; ++at)
        WriteAddress(region_uses_[at]);
    }
  }
  if (parameters == parameters_) return;
  for (size_t index = 0; index < parameter_uses_.size(); ++index) {
    const size_t at = index * kParameterBytes;
    const std::string_view value = parameters.substr(at, kParameterBytes);
    if (!parameters_.empty() && parameters_.compare(at, kParameterBytes, value) == 0) continue;
    for (const Use& use : parameter_uses_[index]) Write(use, value.data(), use.patch->bytes);
  }
  parameters_ = parameters;
}

void BoundPlan::BindCounters(uint32_t instruction, std::span<const int64_t> counters,
                             const int64_t* live) {
  for (const Use& use : counter_uses_[instruction]) {
    const uint32_t counter = use.patch->index;
    if (use.patch->kind == Patch::Kind::kLoopValue) {
      Write(use, &counters[counter], use.patch->bytes);
      continue;
    }
    const struct {
      const int64_t* live;
      int64_t value;
    } index = {live ? live + counter : nullptr, live ? 0 : counters[counter]};
    Write(use, &index, sizeof index);
  }
}

absl::Status BoundPlan::BindLateValues(uint32_t instruction, std::span<const int64_t> counters) {
  if (late_steps_[instruction].empty()) return absl::OkStatus();
  Evaluator evaluator(plan_.formulas, parameters_, counters);
  for (const std::unique_ptr<LateStep>& late : late_steps_[instruction]) {
    const std::vector<LateValue>& wanted = plan_.late_values[LateValuesOf(late->step)];
    for (size_t at = 0; at < wanted.size(); ++at) {
      const absl::StatusOr<int64_t> value = evaluator.ValueOf(Term::Of(wanted[at].formula));
      if (!value.ok()) return Blame(plan_, late->step, value.status());
      if (std::exchange(late->values[at], *value) != *value) SetLate(*late, wanted[at], *value);
    }
  }
  return absl::OkStatus();
}

void BoundPlan::SetLate(LateStep& late, const LateValue& where, int64_t value) {
  SetLateValue(where, value, late.step);
  ChangeOf(late.id);
  if (where.field != LateValue::Field::kWord) return;
  const auto& patches = ArgumentsOf(late.step)->patches;
  const Patch word = {where.index};
  const auto address = std::ranges::find(patches, where.index, &Patch::at);
  address != patches.end() ? WriteAddress({late.id, &*address})
                           : Write({late.id, &word}, &value, sizeof value);
}

inline BoundPlan::Change& BoundPlan::ChangeOf(BoundStepId id) {
  if (steps_[id].change == kUnchanged) {
    steps_[id].change = changes_.size();
    changes_.push_back({.step = id});
  }
  return changes_[steps_[id].change];
}

inline void BoundPlan::Write(const Use& use, const void* value, uint32_t bytes) {
  char* spot = steps_[use.step].arguments.data() + use.patch->at;
  if (std::memcmp(spot, value, bytes) == 0) return;
  std::memcpy(spot, value, bytes);
  Change& change = ChangeOf(use.step);
  change.begin = std::min(change.begin, use.patch->at);
  change.end = std::max(change.end, use.patch->at + bytes);
}

std::vector<BoundPlan::Change> BoundPlan::TakeChanges() {
  for (const Change& change : changes_) steps_[change.step].change = kUnchanged;
  return std::exchange(changes_, {});
}

}  // namespace weft
