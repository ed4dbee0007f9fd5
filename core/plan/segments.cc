#include "core/plan/segments.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/coherence/piece_state.h"

namespace weft {
namespace {

// The places that have to take part in some instructions. The host does whenever the worker must
// act.
class Participants {
 public:
  Participants(const Plan& plan, ControlSpan span) : plan_(plan) {
    for (uint32_t at = span.begin; at < span.end; ++at) {
      std::visit([&](const auto& instruction) { Add(instruction); }, plan.program[at]);
    }
  }

  PlaceSet places() const { return places_; }

 private:
  void Add(const instruction::Run& run) {
    for (const Step& step : plan_.blocks[run.block].steps) {
      if (!std::holds_alternative<JoinStep>(step.action)) places_.Add(step.place);
      if (const auto* copy = std::get_if<CopyStep>(&step.action)) {
        const Place source = plan_.PlaceOf(copy->from.buffer);
        if (source != Place::kHost) places_.Add(source);
      } else if (const auto* launch = std::get_if<LaunchStep>(&step.action)) {
        Add(launch->arguments);
      } else if (const auto* capture = std::get_if<CaptureStep>(&step.action)) {
        Add(capture->arguments);
      }
    }
  }
  // Only the host can change an argument from pass to pass.
  void Add(const Arguments& arguments) {
    for (const Patch& patch : arguments.patches) {
      if (patch.kind == Patch::Kind::kLoopValue && patch.index >= outermost_loop_)
        places_.Add(Place::kHost);
    }
  }
  void Add(const instruction::ResetCounter& reset) {
    outermost_loop_ = std::min(outermost_loop_, reset.counter);
  }
  void Add(const instruction::JumpIfClear& test) { places_.Add(plan_.PlaceOf(test.flag)); }
  void Add(const instruction::Emit& emit) {
    if (!emit.value) return;
    places_.Add(plan_.buffers[*emit.value].bytes > kMaxDeviceEmitBytes
                    ? Place::kHost
                    : plan_.PlaceOf(*emit.value));
  }
  void Add(const instruction::Save& /*save*/) { places_.Add(Place::kHost); }
  void Add(const instruction::Signal& /*signal*/) { places_.Add(Place::kHost); }
  void Add(const instruction::Await& /*await*/) { places_.Add(Place::kHost); }
  void Add(const instruction::Commit& /*commit*/) { places_.Add(Place::kHost); }
  void Add(const instruction::JumpIfCounted& /*jump*/) {}
  void Add(const instruction::Jump& /*jump*/) {}
  void Add(const instruction::NextPass& /*jump*/) {}
  void Add(const instruction::Fail& /*fail*/) {}

  const Plan& plan_;
  PlaceSet places_;
  uint32_t outermost_loop_ = std::numeric_limits<uint32_t>::max();
};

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
        const PlaceSet places = Participants(plan_, span).places();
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
      const Instruction& instruction = plan_.program[at];
      const bool straight = std::holds_alternative<instruction::Run>(instruction) ||
                            std::holds_alternative<instruction::Emit>(instruction);
      const PlaceSet places = Participants(plan_, {at, at + 1}).places();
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
  return IsOneDevice(Participants(plan, control).places());
}

void CutIntoSegments(Plan& plan, std::span<const ControlSpan> controls) {
  Cutter(plan).Cut(controls);
}

}  // namespace weft
