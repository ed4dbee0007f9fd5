#include "core/plan/steps.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/explain/describe.h"

namespace weft::explain {
namespace {

using Look = Diagram::Look;
namespace in = instruction;

constexpr size_t kMaxEdgesToNode = 16;

void Limit(std::vector<std::string>& lines, size_t count) {
  if (count > lines.size()) lines.push_back(absl::StrCat("and ", count - lines.size(), " more"));
}

class PlanDescriber {
 public:
  PlanDescriber(const Graph& graph, const PlannedJob& job, size_t limit)
      : graph_(graph), job_(job), plan_(job.plan), limit_(limit) {}

  Diagram Run() && {
    const bool is_one_block = plan_.program.size() == 2 && plan_.blocks.size() == 1;
    for (uint32_t at = 0; at < plan_.program.size() && !IsFull(); ++at) {
      if (!is_one_block) AddInstruction(at);
      if (const auto* run = std::get_if<in::Run>(&plan_.program[at])) AddBlock(*run);
    }
    size_t steps = 0;
    for (const Block& block : plan_.blocks) steps += block.steps.size();
    diagram_.title = absl::StrCat("Plan (steps: ", steps, ", launches: ", CountLaunches(plan_),
                                  ", segments: ", plan_.segments.size(), ")");
    if (steps > steps_shown_) Note(absl::StrCat(steps - steps_shown_, " more steps are not shown"));
    if (edges_left_out_) Note("some edges are not shown");
    AddFetches();
    for (const RegionId scratch : job_.scratch) {
      Note(absl::StrCat("the job's own memory at ", PlaceName(plan_.regions[scratch].place), ": ",
                        plan_.regions[scratch].bytes, " bytes"));
    }
    return std::move(diagram_);
  }

 private:
  bool IsFull() const { return diagram_.nodes.size() >= limit_; }
  void Note(std::string text) { diagram_.footnotes.push_back(std::move(text)); }
  const std::string& NameOf(BufferId buffer) const { return plan_.buffers[buffer].name; }

  void AddFetches() {
    std::vector<std::string> lines;
    std::vector<const Buffer*> by_region(plan_.regions.size());
    for (const Buffer& buffer : plan_.buffers) by_region[Number(buffer.region)] = &buffer;
    size_t count = 0;
    for (const StoredInstance& instance : job_.instances) {
      const Buffer* buffer = by_region[Number(instance.region)];
      if (!instance.valid_at_entry || buffer == nullptr || ++count > limit_ / 8) continue;
      lines.push_back(
          absl::StrCat("copied before the job, unless it is valid there already: ", buffer->name,
                       " to ", PlaceName(instance.place), ", ", buffer->bytes, " bytes"));
    }
    Limit(lines, count);
    for (std::string& line : lines) Note(std::move(line));
  }

  uint32_t AddNode(Diagram::Node node, std::span<const uint32_t> earlier, bool dashed) {
    const auto id = static_cast<uint32_t>(diagram_.nodes.size());
    diagram_.nodes.push_back(std::move(node));
    edges_left_out_ |= earlier.size() > kMaxEdgesToNode;
    for (const uint32_t from : earlier.last(std::min(earlier.size(), kMaxEdgesToNode))) {
      diagram_.edges.push_back({from, id, "", dashed});
    }
    return id;
  }

  void AddInstruction(uint32_t at) {
    const Instruction& next = plan_.program[at];
    Diagram::Node node = {{absl::StrCat("instruction ", at, ": ", TextOf(next))}, Look::kControl};
    const auto segment = std::ranges::lower_bound(plan_.segments, at, {}, &Segment::begin);
    if (segment != plan_.segments.end() && segment->begin == at && segment->driver) {
      node.lines.push_back(absl::StrCat(PlaceName(*segment->driver), " follows instructions ", at,
                                        " to ", segment->end - 1, " by itself"));
    }
    ends_.insert(ends_.end(), jumps_[at].begin(), jumps_[at].end());
    ends_ = {AddNode(std::move(node), ends_, /*dashed=*/true)};
    std::visit(
        [&](const auto& jump) {
          if constexpr (requires { jump.target; }) jumps_[jump.target].push_back(ends_[0]);
        },
        next);
    if (HoldsAny<in::Jump, in::Fail>(next)) ends_.clear();
  }

  std::string TextOf(const Instruction& next) const {
    return std::visit<std::string>(
        Overloaded{
            [](const in::Run&) { return "run a block of steps"; },
            [](const in::ResetCounter&) { return "start a loop"; },
            [](const in::JumpIfCounted& jump) {
              return absl::StrCat("if no pass is left, go to ", jump.target);
            },
            [&](const in::JumpIfClear& jump) {
              return absl::StrCat("unless ", NameOf(jump.flag), ", go to ", jump.target);
            },
            [](const in::Jump& jump) { return absl::StrCat("go to ", jump.target); },
            [](const in::NextPass& jump) { return absl::StrCat("go back to ", jump.target); },
            [](const in::Fail&) { return "fail, for passing the limit"; },
            [&](const in::Emit& emit) { return "emit " + (emit.value ? NameOf(*emit.value) : ""); },
            [&](const in::Load& load) { return "the worker reads " + NameOf(load.value); },
            [](const in::Evaluate&) { return "work out a loop's count"; },
            [](const in::Save&) { return "save"; },
            [](const in::Signal& signal) { return "signal " + signal.event; },
            [](const in::Await& await) { return "await " + await.event; },
            [](const in::Commit&) { return "commit"; }},
        next);
  }

  void AddBlock(const in::Run& run) {
    const Block& block = plan_.blocks[run.block];
    const auto first = static_cast<uint32_t>(diagram_.nodes.size());
    std::vector<bool> awaited;
    for (const Step& step : block.steps) {
      if (IsFull()) break;
      std::vector<uint32_t> earlier;
      for (const StepId id : step.after) {
        earlier.push_back(first + Number(id));
        awaited[Number(id)] = true;
      }
      Diagram::Node node = NodeOf(step);
      node.lines[0] = absl::StrCat("step ", steps_shown_++, ": ", node.lines[0]);
      AddNode(std::move(node), earlier.empty() ? ends_ : earlier, /*dashed=*/earlier.empty());
      awaited.push_back(false);
    }
    if (!awaited.empty()) ends_.clear();
    for (uint32_t step = 0; step < awaited.size(); ++step) {
      if (!awaited[step]) ends_.push_back(first + step);
    }
  }

  Diagram::Node NodeOf(const Step& step) const {
    Diagram::Node node = std::visit<Diagram::Node>(
        Overloaded{[&](const LaunchStep& launch) { return NodeOf(launch); },
                   [&](const CopyStep& copy) {
                     return Diagram::Node{{TextOf(copy), Why(copy)}, Look::kMove};
                   },
                   [&](const FillStep& fill) { return Diagram::Node{{TextOf(fill)}, Look::kMove}; },
                   [&](const MovesStep& moves) { return NodeOf(moves); },
                   [&](const SymbolStep& symbol) {
                     return Diagram::Node{{"set a module's variable from " + NameOf(symbol.from)},
                                          Look::kMove};
                   },
                   [](const CallStep& call) {
                     return call.count == 1
                                ? Diagram::Node{{call.spec.IsMove() ? "strided " + call.spec.name
                                                                    : "library call"}}
                                : Diagram::Node{
                                      {absl::StrCat(call.count, " library calls, batched")},
                                      Look::kMerged};
                   },
                   [](const CaptureStep&) { return Diagram::Node{{"captured work"}}; },
                   [&](const VerifyStep& verify) {
                     return Diagram::Node{{"check " + NameOf(verify.a.buffer)}};
                   },
                   [](const JoinStep&) { return Diagram::Node{{"join"}, Look::kControl}; }},
        step.action);
    for (size_t at = 0; at < std::min(step.tasks.size(), kMaxListed); ++at) {
      const Label& task = plan_.labels[step.tasks[at]];
      const uint32_t line = task.details.location.line;
      node.lines.push_back(
          absl::StrCat("for ", task.text, line == 0 ? "" : absl::StrCat(", line ", line)));
    }
    if (step.tasks.size() > kMaxListed) {
      node.lines.push_back(absl::StrCat("and ", step.tasks.size() - kMaxListed, " more"));
    }
    node.lines.push_back("at " + PlaceName(step.place));
    return node;
  }

  Diagram::Node NodeOf(const LaunchStep& launch) const {
    const auto* fused = std::get_if<FusedKernel>(&graph_.kernels[launch.kernel].code);
    std::vector<std::string> ways;
    if (launch.stages > 1) {
      ways.push_back(absl::StrCat("a chain of ", launch.stages, " stages"));
    } else if (launch.rows > 1) {
      ways.push_back(absl::StrCat("a batch of ", launch.rows));
    }
    // A chain's step names only one of the kernels that it runs.
    if (fused != nullptr && launch.stages == 0) {
      const size_t tasks = fused->loops.size() + fused->tail.size();
      ways.push_back(tasks == 1 ? "fused with its fold" : absl::StrCat(tasks, " tasks fused"));
    }
    Diagram::Node node = {{"launch"}, ways.empty() ? Look::kWork : Look::kMerged};
    if (launch.purpose != LaunchStep::Purpose::kTask) {
      const auto target =
          std::ranges::find(launch.arguments.patches, Patch::Kind::kWriteAddress, &Patch::kind);
      node.lines[0] = absl::StrCat(
          launch.purpose == LaunchStep::Purpose::kCopy   ? "the data's own copy: "
          : launch.purpose == LaunchStep::Purpose::kFold ? "fold into "
                                                         : "start from the identity: ",
          target == launch.arguments.patches.end() ? "" : NameOf(BufferId{target->index}));
    }
    for (const std::string& way : ways) absl::StrAppend(&node.lines[0], ", ", way);
    return node;
  }

  Diagram::Node NodeOf(const MovesStep& moves) const {
    std::vector<std::string> lines;
    for (const CopyStep& copy : moves.copies) {
      if (lines.size() < kMaxListed) lines.push_back(TextOf(copy) + ", " + Why(copy));
    }
    for (const FillStep& fill : moves.fills) {
      if (lines.size() < kMaxListed) lines.push_back(TextOf(fill));
    }
    Limit(lines, moves.copies.size() + moves.fills.size());
    lines.insert(lines.begin(), absl::StrCat(moves.copies.size(), " copies and ",
                                             moves.fills.size(), " fills, batched"));
    return {std::move(lines), Look::kMerged};
  }

  std::string TextOf(const FillStep& fill) const { return "fill " + NameOf(fill.to.buffer); }

  std::string TextOf(const CopyStep& copy) const {
    const Place from = plan_.PlaceOf(copy.from.buffer);
    const Place to = plan_.PlaceOf(copy.to.buffer);
    std::string text = "copy " + NameOf(copy.from.buffer);
    if (from != to) absl::StrAppend(&text, ", ", PlaceName(from), " -> ", PlaceName(to));
    if (from == to || copy.purpose == CopyStep::Purpose::kTask) {
      absl::StrAppend(&text, " to ", NameOf(copy.to.buffer));
    }
    return absl::StrCat(text, ", ", copy.rows.Count() * copy.rows.width, " bytes");
  }

  std::string Why(const CopyStep& copy) const {
    if (copy.purpose == CopyStep::Purpose::kTask) return "because a task says so";
    if (copy.purpose == CopyStep::Purpose::kOutput) return "because it is an output";
    if (plan_.buffers[copy.from.buffer].region == job_.transfer) return "because it is an input";
    if (NameOf(copy.from.buffer).starts_with("partial ")) return "because it is folded there";
    const Place to = plan_.PlaceOf(copy.to.buffer);
    if (plan_.PlaceOf(copy.from.buffer) == to) return "because it starts as a copy";
    return to == Place::kHost ? "because the host needs it, or it is evicted"
                              : absl::StrCat("because it is invalid at ", PlaceName(to));
  }

  const Graph& graph_;
  const PlannedJob& job_;
  const Plan& plan_;
  const size_t limit_;
  Diagram diagram_;
  size_t steps_shown_ = 0;
  bool edges_left_out_ = false;
  std::vector<uint32_t> ends_;  // The nodes that the next instruction follows.
  // The nodes that jump to each instruction.
  absl::flat_hash_map<uint32_t, std::vector<uint32_t>> jumps_;
};

}  // namespace

Diagram DescribePlan(const Graph& graph, const PlannedJob& job, size_t limit) {
  return PlanDescriber(graph, job, limit).Run();
}

std::vector<std::string> DescribeStates(const Graph& graph, const PlannedJob& job, size_t limit) {
  const auto letter = [](Msir state) { return std::string(1, "ISMR"[Number(state)]); };
  absl::flat_hash_map<std::string_view, const std::vector<Msir>*> latest;
  std::vector<std::string> lines;
  size_t count = 0;
  for (const TracedState& traced : job.trace) {
    const std::vector<Msir>* before = std::exchange(latest[traced.piece], &traced.states);
    const bool nowhere =
        std::ranges::all_of(traced.states, [](Msir state) { return state == Msir::kInvalid; });
    if ((before != nullptr ? *before == traced.states : nowhere) || ++count > limit) continue;
    std::string& line = lines.emplace_back(
        absl::StrCat("after ", graph.NumberedTask(traced.task), ", ", traced.piece, ":"));
    for (size_t place = 0; place < traced.states.size(); ++place) {
      const bool changed = before != nullptr && (*before)[place] != traced.states[place];
      absl::StrAppend(&line, place == 0 ? " " : ", ", PlaceName(static_cast<Place>(place)), " ",
                      changed ? letter((*before)[place]) + " -> " : "",
                      letter(traced.states[place]));
    }
  }
  Limit(lines, count);
  return lines;
}

std::vector<std::string> DescribePasses(const PlannedJob& job, size_t limit) {
  // Each pass gets a share of the limit, so that one with many notes doesn't hide the others.
  std::vector<std::string> lines;
  for (auto first = job.notes.begin(); first != job.notes.end();) {
    const auto end = std::find_if(first, job.notes.end(),
                                  [&](const PassNote& note) { return note.pass != first->pass; });
    const auto shown = std::min<ptrdiff_t>(end - first, static_cast<ptrdiff_t>(limit / 4));
    for (auto note = first; note != first + shown && lines.size() < 2 * limit; ++note) {
      lines.push_back(note->pass + ": " + note->text);
    }
    if (shown < end - first) {
      lines.push_back(absl::StrCat(first->pass, ": and ", end - first - shown, " more"));
    }
    first = end;
  }
  return lines;
}

}  // namespace weft::explain
