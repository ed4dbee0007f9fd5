#include "server/daemon/check/task_checker.h"

#include <algorithm>
#include <optional>
#include <span>
#include <tuple>

#include "absl/strings/str_join.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

constexpr size_t kMaxOperands = 1 << 16;

// As job files spell it.
std::string KindName(const v1::Task& task) {
  if (task.has_while_loop()) return "while ";
  if (task.has_branch()) return "if ";
  const auto* field = v1::Task::descriptor()->FindFieldByNumber(task.kind_case());
  return field == nullptr ? "" : absl::StrCat(field->name(), " ");
}

bool BuiltInSuits(std::string_view op, DType dtype) {
  if (IsInteger(dtype)) return true;
  if (op == "sum" || op == "product") return IsReal(dtype) || IsComplex(dtype);
  return dtype == DType::kBool || (IsReal(dtype) && (op == "min" || op == "max"));
}

// Up to so many, comparing each pair is faster than sorting.
constexpr size_t kFewOperands = 12;

bool NamesDataTwice(std::span<const Operand> operands) {
  if (operands.size() > kFewOperands) {
    std::vector<std::pair<VariableId, uint32_t>> pieces;
    for (const Operand& operand : operands)
      pieces.emplace_back(operand.data.variable, operand.data.piece);
    std::ranges::sort(pieces);
    return std::ranges::adjacent_find(pieces) != pieces.end();
  }
  for (size_t later = 1; later < operands.size(); ++later) {
    if (std::ranges::contains(operands.first(later), operands[later].data, &Operand::data))
      return true;
  }
  return false;
}

int64_t TileCount(const Layout& layout, size_t dimension) {
  return layout.shape[dimension] == 0 ? 0
                                      : (layout.shape[dimension] - 1) / layout.tile[dimension] + 1;
}

// These two run for each operand of each task, and so make no lists on the way.
std::optional<uint32_t> TileAt(const Layout& layout, std::span<const int64_t> index) {
  if (index.size() != layout.tile.size()) return std::nullopt;
  uint32_t piece = 0;
  for (size_t d = 0; d < index.size(); ++d) {
    const int64_t count = TileCount(layout, d);
    if (index[d] < 0 || index[d] >= count) return std::nullopt;
    piece = piece * count + index[d];
  }
  return piece;
}

Extents TileShape(const Layout& layout, uint32_t piece) {
  Extents shape = layout.tile;
  for (size_t d = shape.size(); d-- > 0;) {
    const auto count = static_cast<uint32_t>(TileCount(layout, d));
    shape[d] = std::min(shape[d], layout.shape[d] - piece % count * shape[d]);
    piece /= count;
  }
  return shape;
}

}  // namespace

std::string DenseArray::Describe() const {
  return absl::StrCat(Quote(name), ", which is ", Layout{.type = *type, .shape = shape}.Name());
}

TaskChecker::TaskChecker(GraphBuilder& builder, Scope& scope, const v1::Task& message, int position)
    : builder_(builder), scope_(scope), message_(message), position_(position) {
  // A client makes up such a name for a task that another must come after.
  if (!message.name().starts_with('#')) task_.name = message.name();
  task_.file = builder.FileNumber(message.location().file());
  task_.line = message.location().line();
}

absl::Status TaskChecker::Refuse(std::string_view problem, std::string_view advice,
                                 std::string_view data) const {
  std::string label = absl::StrCat("task ", Quote(message_.name()));
  if (message_.name().empty()) {
    label = absl::StrCat("the ", KindName(message_), "task");
    if (message_.location().line() == 0) absl::StrAppend(&label, " (number ", position_, ")");
  }
  return MakeError(absl::StatusCode::kInvalidArgument,
                   {ToLocation(message_.location()), message_.name(), std::string(data)},
                   absl::StrCat(label, " ", problem), advice);
}

absl::StatusOr<NamedData> TaskChecker::Find(const v1::DataRef& ref) {
  const auto found = scope_.data.find(ref.name());
  if (found == scope_.data.end()) {
    return Refuse(absl::StrCat("names the data ", Quote(ref.name()), ", which is not declared"),
                  scope_.FindValue(ref.name()) != nullptr
                      ? "that is a parameter, size or index, which needs no access"
                      : Suggestion(ref.name()).Among(scope_.data).Or("declare it under data"),
                  ref.name());
  }
  NamedData data = found->second;
  if (!data.members.empty()) WEFT_RETURN_IF_ERROR(builder_.CountBundleMembers(data.members.size()));
  if (!ref.tile().empty()) WEFT_RETURN_IF_ERROR(FindTile(ref, data));
  if (!ref.views().empty()) WEFT_RETURN_IF_ERROR(ApplyViews(ref, data));
  return data;
}

absl::Status TaskChecker::FindTile(const v1::DataRef& ref, NamedData& data) const {
  WEFT_RETURN_IF_ERROR(CheckIsArray(data));
  const Layout& layout = builder_.graph().variables[data.variable].layout;
  if (data.tile || data.view || layout.tile.empty()) {
    return Refuse(absl::StrCat("names a tile of ", Quote(data.name), ", which is not tiled"),
                  "give it a tile under data, or name all of it", data.name);
  }
  const std::span<const int64_t> index(ref.tile().data(), ref.tile().size());
  data.tile = TileAt(layout, index);
  if (!data.tile) {
    return Refuse(
        absl::StrCat("names tile (", absl::StrJoin(index, ", "), ") of ", Quote(data.name),
                     ", which has ", absl::StrJoin(layout.TileCounts(), " x "), " tiles"),
        "give an index for each dimension, counting from 0", data.name);
  }
  return absl::OkStatus();
}

absl::StatusOr<NamedValue> TaskChecker::FindValue(std::string_view name) const {
  if (const NamedValue* value = scope_.FindValue(name)) return *value;
  return Refuse(absl::StrCat("names the parameter ", Quote(name), ", which is not declared"),
                Suggestion(name)
                    .Among(scope_.values)
                    .Among(scope_.loop_indices)
                    .Or("declare it under params"));
}

absl::Status TaskChecker::CheckIsArray(const NamedData& data) const {
  if (data.kind == NamedData::Kind::kArray) return absl::OkStatus();
  const bool token = data.kind == NamedData::Kind::kToken;
  return Refuse(
      absl::StrCat("needs an array, but ", Quote(data.name), " is a ", token ? "token" : "bundle"),
      token ? "a token has no value: a task can only read, write or update it"
            : absl::StrCat("name one of its members, such as ",
                           Quote(data.members.front().data->name)),
      data.name);
}

absl::Status TaskChecker::CheckMayChange(const NamedData& data) const {
  if (!data.frozen) return absl::OkStatus();
  return Refuse(absl::StrCat("changes ", Quote(data.name), ", which is frozen"),
                "copy it to other data, and change that", data.name);
}

absl::StatusOr<DenseArray> TaskChecker::Dense(const NamedData& data) const {
  WEFT_RETURN_IF_ERROR(CheckIsArray(data));
  const Layout& layout = builder_.graph().variables[data.variable].layout;
  if (!data.tile && !layout.tile.empty()) {
    return Refuse(absl::StrCat(data.view ? "names a view of " : "names all of ", Quote(data.name),
                               ", which is tiled"),
                  absl::StrCat("name one tile, such as ", data.name, ".tile(",
                               absl::StrJoin(Extents(layout.tile.size(), 0), ", "),
                               "), or copy it to an array without tiles"),
                  data.name);
  }
  return DenseArray{.name = data.name,
                    .piece = {data.variable, data.tile.value_or(0)},
                    .type = &layout.type,
                    .shape = data.view   ? data.LayoutIn(builder_.graph()).shape
                             : data.tile ? TileShape(layout, *data.tile)
                                         : layout.shape,
                    .view = data.view};
}

absl::StatusOr<DenseArray> TaskChecker::AddOperand(const NamedData& data, Access access) {
  WEFT_ASSIGN_OR_RETURN(DenseArray array, Dense(data));
  if (access != Access::kRead) WEFT_RETURN_IF_ERROR(CheckMayChange(data));
  array.operand = task_.operands.size();
  task_.operands.push_back(
      {.data = array.piece,
       .access = access,
       .is_frozen = data.frozen || data.frozen_in_store,
       .is_packed = data.view && (data.view->reshaped || !data.view->IsDense()),
       .view = Keep(data)});
  // A write of a part leaves zeros in the rest, if that had no value.
  if (data.view && access != Access::kRead)
    builder_.graph().variables[data.variable].takes_zeros = true;
  return array;
}

void TaskChecker::Pack(uint32_t operand) {
  task_.operands[operand].is_packed = true;
  task_.is_plain = false;
}

absl::Status TaskChecker::RefuseScalars(std::string_view part) const {
  if (values_.empty()) return absl::OkStatus();
  const std::string name = builder_.graph().PieceName(values_[0].data);
  return Refuse(absl::StrCat("has the data ", Quote(name), " in ", part),
                "only parameters, sizes and loops' indices can stand there", name);
}

absl::Status TaskChecker::AddReduction(const v1::Operand& message, const DenseArray& array,
                                       bool in_body) {
  Operand& operand = task_.operands.back();
  WEFT_ASSIGN_OR_RETURN(operand.reduction, FindReduction(message.op(), array, in_body));
  operand.reset = message.reset();
  if (array.view == nullptr) return absl::OkStatus();
  if (!array.view->has_known_shape()) {
    return Refuse(absl::StrCat("reduces into a slice of ", Quote(array.name),
                               " whose size is known only at run time"),
                  "reduce into a slice of a fixed size, or into all of it", array.name);
  }
  if (!array.view->is_known()) operand.is_packed = true;
  // With any other operator, zeros would not stand for a missing value.
  operand.takes_zeros =
      operand.reset || message.op() == "sum" || message.op() == "or" || message.op() == "xor";
  return absl::OkStatus();
}

absl::StatusOr<ReductionId> TaskChecker::FindReduction(std::string_view op, const DenseArray& array,
                                                       bool in_body) {
  if (const auto found = scope_.operators.find(op); found != scope_.operators.end()) {
    return builder_.UseReduction(op, found->second, *array.type, scope_.modules);
  }
  if (!std::ranges::contains(kBuiltInOperators, op)) {
    return Refuse(absl::StrCat("reduces ", Quote(array.name), " with ", Quote(op),
                               ", which is not an operator"),
                  Suggestion(op)
                      .Among(kBuiltInOperators)
                      .Among(scope_.operators)
                      .Or(absl::StrCat("use one of ", absl::StrJoin(kBuiltInOperators, ", "),
                                       ", or declare it under operators")),
                  array.name);
  }
  if (!BuiltInSuits(op, array.type->dtype)) {
    return Refuse(absl::StrCat("reduces ", Quote(array.name), " with ", Quote(op),
                               ", which is not defined for ", array.type->Name()),
                  "use another operator or dtype, or declare your own under operators", array.name);
  }
  const bool is_half = array.type->dtype == DType::kF16 || array.type->dtype == DType::kBf16;
  return builder_.UseReduction(op, nullptr, *array.type, scope_.modules,
                               in_body && is_half && (op == "sum" || op == "product"));
}

absl::Status TaskChecker::AddOperands(
    const v1::Operand& operand, bool in_body,
    absl::FunctionRef<absl::Status(std::string_view, const DenseArray&)> visit) {
  WEFT_ASSIGN_OR_RETURN(const NamedData data, Find(operand.data()));
  const size_t added = std::max<size_t>(data.members.size(), 1);
  if (task_.operands.size() + tokens_.size() + added > kMaxOperands) {
    return Refuse(absl::StrCat("has over ", kMaxOperands, " operands"), "split it");
  }
  if (operand.has_offset() && (in_body || data.kind != NamedData::Kind::kArray ||
                               !message_.has_kernel() || operand.access() == v1::Operand::REDUCE)) {
    return Refuse(absl::StrCat("gives an offset into ", Quote(data.name)),
                  "only an array that a kernel reads or writes can have one; use a slice",
                  data.name);
  }
  const bool is_inferred =
      operand.access() == v1::Operand::ACCESS_UNSPECIFIED && data.kind != NamedData::Kind::kToken;
  if (!is_inferred &&
      (operand.access() < v1::Operand::READ || operand.access() > v1::Operand::REDUCE)) {
    return Refuse(absl::StrCat("names ", Quote(data.name), " with no access"),
                  "say whether it reads, writes, updates or reduces it", data.name);
  }
  const auto access =
      is_inferred ? Access::kRead : static_cast<Access>(operand.access() - v1::Operand::READ);
  if (access == Access::kReduce) {
    WEFT_ASSIGN_OR_RETURN(const DenseArray array, AddOperand(data, access));
    WEFT_RETURN_IF_ERROR(AddReduction(operand, array, in_body));
    return visit("", array);
  }
  if (!operand.op().empty() || operand.reset()) {
    return Refuse(
        absl::StrCat("gives op or reset for ", Quote(data.name), ", but doesn't reduce it"),
        "make the access reduce, or leave them out", data.name);
  }
  if (data.kind == NamedData::Kind::kToken) {
    if (access != Access::kRead) WEFT_RETURN_IF_ERROR(CheckMayChange(data));
    tokens_.push_back({.data = {data.variable, 0}, .access = access});
    return absl::OkStatus();
  }
  const auto add = [&](std::string_view member, const NamedData& part) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const DenseArray array, AddOperand(part, access));
    if (is_inferred) task_.operands.back().declared = Operand::Declared::kNothing;
    return visit(member, array);
  };
  if (data.kind == NamedData::Kind::kArray) return add("", data);
  for (const NamedData::Member& member : data.members) {
    WEFT_RETURN_IF_ERROR(add(member.name, *member.data));
  }
  return absl::OkStatus();
}

KernelId TaskChecker::UseKernel(decltype(Kernel::code) code, uint32_t line) {
  const bool on_host = task_.place == Place::kHost;
  return builder_.UseKernel({.code = std::move(code),
                             .location = {message_.location().file(), line},
                             .task = task_.name,
                             .scope = scope_.modules,
                             .on_host = on_host,
                             .on_device = !on_host});
}

absl::Status TaskChecker::FinishOperands() {
  task_.names_data_twice = NamesDataTwice(task_.operands);
  if (task_.names_data_twice)
    WEFT_RETURN_IF_ERROR(CheckRepeats({task_.operands.data(), task_.operands.size()}));
  task_.operands.insert(task_.operands.end(), tokens_.begin(), tokens_.end());
  task_.operands.insert(task_.operands.end(), values_.begin(), values_.end());
  task_.is_plain &= values_.empty();
  return absl::OkStatus();
}

// What a for_each or a kernel changes is known only later; see core/footprint/accesses.h.
absl::Status TaskChecker::CheckRepeats(std::span<Operand> operands) {
  const Graph& graph = builder_.graph();
  const bool is_call = std::holds_alternative<CallTask>(task_.work);
  const bool is_capture = std::holds_alternative<CaptureTask>(task_.work);
  for (const Operand& changed : operands) {
    const bool reduces_all = changed.access == Access::kReduce && changed.view == ViewId{};
    if (!reduces_all && (changed.access == Access::kRead || !(is_call || is_capture))) continue;
    for (Operand& other : operands) {
      if (&other == &changed || other.data != changed.data ||
          !(reduces_all || graph.MayMeet(changed, other)))
        continue;
      task_.is_plain = false;
      if (is_call && other.access == Access::kRead) other.is_packed = true;
      const bool in_place = is_capture && changed.access != Access::kReduce && !changed.is_packed;
      if (reduces_all || (other.access != Access::kRead && !in_place)) {
        const std::string name = graph.PieceName(changed.data);
        return Refuse(absl::StrCat("names ", Quote(name), " twice, and ",
                                   reduces_all ? "reduces into it" : "changes both"),
                      "put one result in other data", name);
      }
    }
  }
  return absl::OkStatus();
}

void Align(DraftArguments& arguments, size_t alignment) {
  arguments.bytes.resize((arguments.bytes.size() + alignment - 1) / alignment * alignment);
}

void AppendRelocation(DraftArguments& arguments, Relocation::Kind kind, uint32_t index,
                      size_t bytes) {
  arguments.relocations.push_back({static_cast<uint32_t>(arguments.bytes.size()), kind, index});
  arguments.bytes.append(bytes, '\0');
}

void AppendValue(DraftArguments& arguments, const NamedValue& value) {
  const size_t bytes = DTypeBytes(value.dtype);
  std::visit(
      Overloaded{[&](const std::string& constant) { arguments.bytes += constant; },
                 [&](ParameterId id) {
                   AppendRelocation(arguments, Relocation::Kind::kParameter, Number(id), bytes);
                 },
                 [&](NamedValue::LoopIndex index) {
                   AppendRelocation(arguments, Relocation::Kind::kLoopValue, index.depth, bytes);
                 },
                 [&](FormulaId id) { AppendTerm(arguments, Term::Of(id)); }},
      value.source);
}

void AppendTerm(DraftArguments& arguments, Term term) {
  if (!term.is_known())
    return AppendRelocation(arguments, Relocation::Kind::kFormula, Number(term.formula),
                            sizeof term.number);
  arguments.bytes += BytesOf(term.number);
}

absl::StatusOr<TaskArguments> FinishArguments(TaskChecker& checker, DraftArguments& arguments) {
  if (std::ranges::contains(arguments.relocations, Relocation::Kind::kFormula, &Relocation::kind))
    checker.task().is_plain = false;
  Align(arguments, kArgumentAlignment);
  if (arguments.bytes.size() <= kMaxArgumentBytes) {
    return checker.builder().graph().argument_pool.Keep(arguments.bytes, arguments.relocations);
  }
  return checker.Refuse(absl::StrCat("has ", arguments.bytes.size(),
                                     " bytes of arguments, and the most is ", kMaxArgumentBytes),
                        "split the task, or pass its values in an array");
}

}  // namespace weft::check
