#include "core/plan/segments.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/coherence/piece_state.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

bool NeedsAnIndex(const Plan& plan, FormulaId formula, uint32_t outermost_loop) {
  const uint64_t counters = plan.formulas.nodes[formula].inputs & (Formula::kParameters - 1);
  return outermost_loop < kMaxNesting && counters >> outermost_loop != 0;
}

// Adds the places that take part in a step, inside loops from the depth `outermost_loop` on.
void AddParticipants(const Plan& plan, const Step& step, uint32_t outermost_loop,
                     PlaceSet& places) {
  if (!std::holds_alternative<JoinStep>(step.action)) places.Add(step.place);
  if (RunsAlone(step)) places.Add(Place::kHost);
  for (const LateValue& late : plan.late_values[LateValuesOf(step)]) {
    if (NeedsAnIndex(plan, late.formula, outermost_loop)) places.Add(Place::kHost);
  }
  if (const auto* copy = std::get_if<CopyStep>(&step.action)) {
    const Place source = plan.PlaceOf(copy->from.buffer);
    if (source != Place::kHost) places.Add(source);
  } else if (const Arguments* const arguments = ArgumentsOf(step)) {
    // Only the host can change an argument from pass to pass.
    for (const Patch& patch : arguments->patches) {
      if (patch.kind == Patch::Kind::kLoopValue && patch.index >= outermost_loop)
        places.Add(Place::kHost);
    }
  }
}

// The places that have to take part in some instructions. The host does whenever the worker must
// act.
PlaceSet Participants(const Plan& plan, ControlSpan span) {
  namespace in = instruction;
  PlaceSet places;
  uint32_t outermost_loop = std::numeric_limits<uint32_t>::max();
  for (uint32_t at = span.begin; at < span.end; ++at) {
    const Instruction& next = plan.program[at];
    if (const auto* run = std::get_if<in::Run>(&next)) {
      for (const Step& step : plan.blocks[run->block].steps)
        AddParticipants(plan, step, outermost_loop, places);
    } else if (const auto* reset = std::get_if<in::ResetCounter>(&next)) {
      outermost_loop = std::min(outermost_loop, reset->counter);
    } else if (const auto* test = std::get_if<in::JumpIfClear>(&next)) {
      places.Add(plan.PlaceOf(test->flag));
    } else if (const auto* emit = std::get_if<in::Emit>(&next); emit != nullptr && emit->value) {
      const bool is_large = plan.buffers[*emit->value].bytes > kMaxDeviceEmitBytes;
      places.Add(is_large ? Place::kHost : plan.PlaceOf(*emit->value));
    } else if (HoldsAny<in::Save, in::Signal, in::Await, in::Commit, in::Load, in::Evaluate>(
                   next)) {
      places.Add(Place::kHost);
    }
  }
  return places;
}

bool IsOneDevice(PlaceSet places) { return places.size() == 1 && !places.Has(Place::kHost); }

class Cutter {
 public:
  explicit Cutter(Plan& plan) : plan_(plan) {}

  void Cut(std::span<const ControlSpan> controls) {
    if (controls.empty()) return AddPlain({0, static_cast<uint32_t>(plan_.program.size())});
    auto control = controls.begin();
    for (uint32_t at = 0; at < plan_.program.size();) {
      if (control != controls.end() && control->begin == at) {
        const ControlSpan span = *control++;
        const PlaceSet places = Participants(plan_, span);
        if (IsOneDevice(places)) {
          Extend(span, places, /*is_control=*/true);
          at = span.end;
          while (control != controls.end() && control->begin < at) ++control;
          continue;
        }
        // The worker follows this control, and may reach its end from several instructions.
        Close();
        ends_.push_back(span.end);
      }
      const bool straight = HoldsAny<instruction::Run, instruction::Emit>(plan_.program[at]);
      const PlaceSet places = Participants(plan_, {at, at + 1});
      if (straight && IsOneDevice(places)) {
        Extend({at, at + 1}, places, /*is_control=*/false);
      } else {
        Close();
        AddPlain({at, at + 1});
      }
      ++at;
    }
    Close();
  }

 private:
  void Extend(ControlSpan span, PlaceSet places, bool is_control) {
    bool after_control = false;
    for (; !ends_.empty() && ends_.back() <= span.begin; ends_.pop_back()) after_control = true;
    if (after_control || places != places_) Close();
    if (places_.empty()) open_.begin = span.begin;
    open_.end = span.end;
    places_ = places;
    has_control_ |= is_control;
  }

  void Close() {
    if (has_control_) {
      plan_.segments.push_back({open_.begin, open_.end, places_.First()});
    } else {
      AddPlain(open_);
    }
    open_ = {};
    places_ = {};
    has_control_ = false;
  }

  void AddPlain(ControlSpan span) {
    for (uint32_t at = span.begin; at < span.end; ++at) {
      if (std::holds_alternative<instruction::Run>(plan_.program[at]))
        plan_.segments.push_back({at, at + 1});
    }
  }

  Plan& plan_;
  ControlSpan open_;  // What the device in places_ could drive so far.
  PlaceSet places_;
  bool has_control_ = false;
  std::vector<uint32_t> ends_;  // Of the controls that the worker follows, the innermost last.
};

}  // namespace

bool CanDrive(const Plan& plan, ControlSpan control) {
  return IsOneDevice(Participants(plan, control));
}

void CutIntoSegments(Plan& plan, std::span<const ControlSpan> controls) {
  Cutter(plan).Cut(controls);
}

}  // namespace weft
