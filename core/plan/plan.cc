#include "core/plan/plan.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft {
namespace {

std::string BufferText(const Plan& plan, BufferId buffer) {
  return absl::StrCat(plan.buffers[buffer].name, "@", PlaceName(plan.PlaceOf(buffer)));
}

std::string ActionText(const Plan& plan, const Step& step) {
  return std::visit(
      Overloaded{
          [](const LaunchStep& launch) {
            static constexpr std::array<std::string_view, 3> kVerbs = {"launch", "initialise",
                                                                       "fold"};
            if (launch.stages > 0) {
              return absl::StrCat("launch a chain of ", launch.stages, " x",
                                  launch.rows / launch.stages);
            }
            return absl::StrCat(kVerbs[Number(launch.purpose)], " kernel ", Number(launch.kernel),
                                launch.rows > 1 ? absl::StrCat(" x", launch.rows) : "");
          },
          [&](const CopyStep& copy) {
            return absl::StrCat("copy ", BufferText(plan, copy.from.buffer), " -> ",
                                BufferText(plan, copy.to.buffer), ", ",
                                copy.rows.Count() * copy.rows.width, " bytes");
          },
          [&](const FillStep& fill) {
            return absl::StrCat("fill ", BufferText(plan, fill.to.buffer));
          },
          [&](const SymbolStep& symbol) {
            return absl::StrCat("set a symbol from ", BufferText(plan, symbol.from));
          },
          [&](const VerifyStep& verify) {
            return absl::StrCat("verify ", BufferText(plan, verify.a.buffer));
          },
          [](const CallStep& call) {
            return call.count > 1 ? absl::StrCat("call x", call.count) : "call";
          },
          [](const MovesStep& moves) {
            return absl::StrCat("copy x", moves.copies.size(), " and fill x", moves.fills.size());
          },
          [](const CaptureStep&) { return std::string("capture"); },
          [](const JoinStep&) { return std::string("join"); }},
      step.action);
}

std::string BlockText(const Plan& plan, const Block& block) {
  std::string text = "run";
  size_t number = 0;
  for (const Step& step : block.steps) {
    absl::StrAppend(&text, "\n    ", number++, ": ", ActionText(plan, step), " at ",
                    PlaceName(step.place));
    for (const LabelId task : step.tasks) absl::StrAppend(&text, ", for ", plan.labels[task].text);
    if (!step.after.empty()) {
      absl::StrAppend(&text, ", after ",
                      absl::StrJoin(step.after, " ", [](std::string* out, StepId id) {
                        absl::StrAppend(out, Number(id));
                      }));
    }
  }
  return text;
}

std::string InstructionText(const Plan& plan, const Instruction& instruction) {
  namespace in = instruction;
  return std::visit(
      Overloaded{
          [&](const in::Run& run) { return BlockText(plan, plan.blocks[run.block]); },
          [](const in::ResetCounter& reset) {
            return absl::StrCat("reset counter ", reset.counter);
          },
          [](const in::JumpIfCounted& jump) {
            return absl::StrCat("if counter ", jump.counter, " is done, go to ", jump.target);
          },
          [&](const in::JumpIfClear& jump) {
            return absl::StrCat("unless ", BufferText(plan, jump.flag), ", go to ", jump.target);
          },
          [](const in::Jump& jump) { return absl::StrCat("go to ", jump.target); },
          [](const in::NextPass& jump) {
            return absl::StrCat("count ", jump.counter, ", go to ", jump.target);
          },
          [&](const in::Fail& fail) {
            return absl::StrCat("fail: ", plan.labels[fail.problem].text);
          },
          [&](const in::Emit& emit) {
            return absl::StrCat("emit ", emit.value ? BufferText(plan, *emit.value) : "nothing");
          },
          [](const in::Save&) { return std::string("save"); },
          [](const in::Signal& signal) { return absl::StrCat("signal ", signal.event); },
          [](const in::Await& await) { return absl::StrCat("await ", await.event); },
          [&](const in::Load& load) {
            return absl::StrCat("load counter ", load.counter, " from ",
                                BufferText(plan, load.value));
          },
          [](const in::Evaluate&) { return std::string("work out a count"); },
          [](const in::Commit&) { return std::string("commit"); }},
      instruction);
}

}  // namespace

const Stop* Plan::StopAt(uint32_t instruction) const {
  const auto found = std::ranges::lower_bound(stops, instruction, {}, &Stop::instruction);
  return found != stops.end() && found->instruction == instruction ? &*found : nullptr;
}

std::string ToText(const Plan& plan) {
  std::string text;
  auto segment = plan.segments.begin();
  for (uint32_t at = 0; at < plan.program.size(); ++at) {
    if (segment != plan.segments.end() && segment->begin == at) {
      absl::StrAppend(&text, "segment up to ", segment->end);
      if (const std::optional<Place> driver = segment->driver)
        absl::StrAppend(&text, ", driven by ", PlaceName(*driver));
      text += '\n';
      ++segment;
    }
    absl::StrAppend(&text, "  ", at, ": ", InstructionText(plan, plan.program[at]), "\n");
  }
  return text;
}

}  // namespace weft
