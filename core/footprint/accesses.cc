#include "core/footprint/accesses.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/footprint/body_names.h"
#include "core/footprint/footprint.h"
#include "core/footprint/known_footprints.h"
#include "core/footprint/task_launch.h"

namespace weft {
namespace {

using Declared = Operand::Declared;

class Inference {
 public:
  explicit Inference(Graph& graph) : graph_(graph) {}

  absl::Status Infer(TaskId id, LoopCounts loops) {
    id_ = id;
    Task& task = graph_.tasks[id];
    if (std::holds_alternative<CaptureTask>(task.work)) return TrustDeclarations(task);
    if (ArgumentsOf(task) == nullptr) return absl::OkStatus();
    const bool runs = DescribeLaunch(graph_, task, loops, launch_);
    if (IsOpaque(graph_, KernelOf(task))) {
      if (runs) WEFT_RETURN_IF_ERROR(TrustDeclarations(task));
      return ReconcileRepeats(task);
    }
    Kernel& kernel = graph_.kernels[KernelOf(task)];
    for (const Summary& summary : graph_.summaries[KernelOf(task)]) {
      const std::vector<Footprint>* footprints = runs ? &known_.Of(summary, launch_) : nullptr;
      size_t name = 0;
      for (size_t at = 0; at < launch_.sizes.size(); ++at) {
        const Relocation& relocation = launch_.arguments.relocations[at];
        if (relocation.kind != Relocation::Kind::kOperand ||
            std::ranges::contains(launch_.converted, relocation.at))
          continue;
        Pointer& pointer = PointerAt(kernel, relocation.at);
        pointer.has_offset |= !task.is_plain && HasOffset(at);
        auto* body = std::get_if<ForEachKernel>(&kernel.code);
        Operand& operand = task.operands[relocation.index];
        const Subject subject = {operand, launch_.sizes[at], pointer,
                                 body == nullptr ? nullptr : &body->names[name++],
                                 IsConst(kernel, relocation.at)};
        if (footprints != nullptr) WEFT_RETURN_IF_ERROR(Apply((*footprints)[at], subject));
        if (footprints == nullptr && operand.declared == Declared::kNothing) TakeZeros(operand);
      }
    }
    return ReconcileRepeats(task);
  }

 private:
  // One pointer of the current task.
  struct Subject {
    Operand& operand;
    int64_t bytes;
    Pointer& pointer;
    BodyName* name;  // Null in a kernel task.
    bool is_const;
  };

  static Pointer& PointerAt(Kernel& kernel, uint32_t at) {
    const auto found = std::ranges::lower_bound(kernel.pointers, at, {}, &Pointer::at);
    return found != kernel.pointers.end() && found->at == at ? *found
                                                             : *kernel.pointers.insert(found, {at});
  }

  bool HasOffset(size_t relocation) const {
    const auto& [bytes, relocations] = launch_.arguments;
    const uint32_t at = relocations[relocation].at;
    return bytes.substr(at, sizeof(uint64_t)).find_first_not_of('\0') != std::string_view::npos ||
           (relocation + 1 < relocations.size() && relocations[relocation + 1].at == at);
  }

  static bool IsConst(const Kernel& kernel, uint32_t at) {
    const auto* global = std::get_if<GlobalKernel>(&kernel.code);
    return global != nullptr && std::ranges::contains(global->const_pointers, at);
  }

  absl::Status Refuse(PieceRef data, std::string_view problem, std::string_view advice) const {
    ErrorDetails details = graph_.DetailsAt(id_);
    details.data = graph_.PieceName(data);
    return MakeError(absl::StatusCode::kInvalidArgument, details,
                     absl::StrCat(graph_.TaskLabel(id_), " ", problem), advice);
  }

  static void Change(Operand& operand, Access access) {
    if (operand.declared == Declared::kAccess && operand.access != access)
      operand.declared = operand.access == Access::kRead ? Declared::kRead : Declared::kWrite;
    operand.access = access;
  }

  void TakeZeros(Operand& operand) {
    operand.takes_zeros = graph_.variables[operand.data.variable].takes_zeros = true;
  }

  absl::Status TrustDeclarations(Task& task) {
    for (Operand& operand : task.operands) {
      if (operand.declared == Declared::kNothing) {
        return Refuse(operand.data,
                      absl::StrCat("runs code that Weft doesn't read, and gives no access for \"",
                                   graph_.PieceName(operand.data), "\""),
                      "say whether it reads, writes or updates it");
      }
      const Layout& layout = graph_.variables[operand.data.variable].layout;
      if (operand.access != Access::kWrite || layout.PieceBytes(operand.data.piece) == 0) continue;
      Change(operand, Access::kUpdate);
      TakeZeros(operand);
    }
    return absl::OkStatus();
  }

  absl::Status RefuseConflict(const Operand& operand, const Footprint::Conflict& conflict) const {
    const PieceRef data = operand.data;
    const int64_t element = conflict.byte / graph_.variables[data.variable].layout.type.bytes();
    const bool is_scalar = graph_.variables[data.variable].layout.shape.empty();
    return Refuse(
        data,
        absl::StrCat(
            "writes ", is_scalar ? "" : absl::StrCat("element ", element, " of "), "\"",
            graph_.OperandName(operand), "\" when ", IndicesAt(conflict.storer, *launch_.rank),
            conflict.both_store ? ", and writes another value there when " : ", and reads it when ",
            IndicesAt(conflict.other, *launch_.rank)),
        conflict.both_store
            ? "a for_each runs its indices in any order, so let only one of them write it, or use "
              "reduce"
            : "a for_each runs its indices in any order, so put the result in other data");
  }

  absl::Status Apply(const Footprint& footprint, const Subject& subject) {
    Operand& operand = subject.operand;
    if (footprint.bad_index) return BadIndexError(graph_, id_, operand, *footprint.bad_index);
    if (footprint.conflict) return RefuseConflict(operand, *footprint.conflict);
    subject.pointer.is_checked |= !footprint.stays_inside;
    subject.pointer.sharing = std::max(subject.pointer.sharing, footprint.sharing);
    if (operand.access == Access::kReduce) return absl::OkStatus();

    const bool is_inferred = operand.declared == Declared::kNothing;
    const bool is_const =
        subject.name != nullptr ? subject.name->kind == BodyName::Kind::kRead : subject.is_const;
    // A body's own elements may be stored back though it hasn't changed them.
    bool stores =
        footprint.may_store || (!is_const && (footprint.might_store || subject.name != nullptr));
    if (stores && operand.access == Access::kRead && operand.is_frozen) {
      if (footprint.surely_stores) return FrozenError(graph_, id_, operand.data);
      stores = false;
      subject.pointer.is_checked = true;
      if (subject.name != nullptr) subject.name->reach = BodyName::Reach::kAnywhere;
    }
    const bool overwrites =
        !footprint.may_read && launch_.is_exact && footprint.written_bytes >= subject.bytes;
    if (operand.access == Access::kRead && stores)
      Change(operand, is_inferred ? Access::kWrite : Access::kUpdate);
    if (operand.access == Access::kWrite && !overwrites && (subject.bytes > 0 || !launch_.is_exact))
      Change(operand, Access::kUpdate);
    if ((is_inferred || operand.declared == Declared::kWrite) && operand.access != Access::kWrite &&
        !footprint.surely_reads_first)
      TakeZeros(operand);
    return absl::OkStatus();
  }

  bool IsPassedByValue(const Task& task, const Operand& operand) const {
    return std::ranges::any_of(launch_.arguments.relocations, [&](const Relocation& one) {
      return one.kind == Relocation::Kind::kOperand && &task.operands[one.index] == &operand &&
             std::ranges::contains(launch_.converted, one.at);
    });
  }

  // Settles what happens where two operands meet and one of them changes. A kernel works in place.
  // A body, whose indices have no order, reads the value from before the task.
  absl::Status ReconcileRepeats(Task& task) {
    if (!task.names_data_twice) return absl::OkStatus();
    const size_t count =
        std::ranges::find_if(task.operands,
                             [&](const Operand& operand) {
                               return operand.is_value ||
                                      graph_.variables[operand.data.variable].is_token;
                             }) -
        task.operands.begin();
    const std::span operands(task.operands.data(), count);
    for (Operand& changed : operands) {
      if (changed.access == Access::kRead) continue;
      for (Operand& other : operands) {
        if (&other == &changed || !graph_.MayMeet(changed, other)) continue;
        task.is_plain = false;
        WEFT_RETURN_IF_ERROR(Reconcile(task, changed, other));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Reconcile(Task& task, Operand& changed, Operand& other) {
    const bool only_reads = other.access == Access::kRead;
    if (only_reads && changed.access == Access::kReduce) return absl::OkStatus();
    if (only_reads &&
        (launch_.rank || other.is_packed || changed.is_packed || IsPassedByValue(task, other))) {
      other.is_packed = true;
      return absl::OkStatus();
    }
    const bool surely_meet =
        graph_.views[changed.view].is_known() && graph_.views[other.view].is_known();
    if (changed.is_packed || changed.access == Access::kReduce || (launch_.rank && surely_meet)) {
      return Refuse(changed.data,
                    absl::StrCat("changes both \"", graph_.OperandName(changed), "\" and \"",
                                 graph_.OperandName(other), "\", which overlap"),
                    "name it once, or put one result in other data");
    }
    if (other.access == Access::kReduce) return absl::OkStatus();  // Its own turn refuses it.
    if (changed.access == Access::kWrite) TakeZeros(changed);
    Change(changed, Access::kUpdate);
    if (auto* body = std::get_if<ForEachKernel>(&graph_.kernels[KernelOf(task)].code)) {
      // An element in a register wouldn't see a store through the other name.
      for (BodyName& name : body->names) name.reach = BodyName::Reach::kAnywhere;
    }
    return absl::OkStatus();
  }

  Graph& graph_;
  KnownFootprints known_;
  TaskId id_{};
  Launch launch_;
};

}  // namespace

absl::Status InferAccesses(Graph& graph) {
  for (KernelId id{}; id < graph.kernels.NextId(); id = KernelId{Number(id) + 1}) {
    auto* body = std::get_if<ForEachKernel>(&graph.kernels[id].code);
    if (body != nullptr && !IsOpaque(graph, id)) ReadNames(graph.summaries[id], *body);
  }
  Inference inference(graph);
  return ForEachTaskInLoops(
      graph, [&](TaskId id, LoopCounts loops) { return inference.Infer(id, loops); });
}

}  // namespace weft
