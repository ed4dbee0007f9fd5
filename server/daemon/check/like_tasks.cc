#include "server/daemon/check/like_tasks.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/daemon/check/wire_fields.h"

namespace weft::check {
namespace {

// A table that has grown to this starts afresh.
constexpr size_t kMaxRemembered = 1 << 16;
// An operand in a key is a byte that starts no field, and its form.
constexpr char kOperandMark = 0;
constexpr int kFormBits = 24;

bool IsHeading(const Fields& field) {
  return field.Is(v1::Task::kNameFieldNumber) || field.Is(v1::Task::kPlaceFieldNumber) ||
         field.Is(v1::Task::kPathFieldNumber) || field.Is(v1::Task::kAfterFieldNumber) ||
         field.Is(v1::Task::kLocationFieldNumber);
}

// The bytes of the Operand that a field of a task's work is, if it is nothing else.
std::optional<std::string_view> OperandIn(const Fields& field, bool for_each) {
  if (!field.Is(for_each ? int{v1::ForEach::kOperandsFieldNumber}
                         : int{v1::Kernel::kArgumentsFieldNumber})) {
    return std::nullopt;
  }
  if (for_each) return field.content();
  Fields argument(field.content());
  if (argument.Next() && argument.Is(v1::Argument::kOperandFieldNumber) &&
      argument.whole().size() == field.content().size()) {
    return argument.content();
  }
  return std::nullopt;
}

}  // namespace

const v1::Task* LikeTasks::Match(std::string_view wire) {
  if (std::max({operands_[0].size(), operands_[1].size(), forms_.size(), models_.size()}) >=
      kMaxRemembered) {
    operands_ = {};
    forms_.clear();
    models_.clear();
  }
  if (!Read(wire)) {
    key_.clear();
    return nullptr;
  }
  const auto model = models_.find(key_);
  if (model == models_.end()) return nullptr;
  model_ = model->second;
  if (heading_bytes_ == parsed_bytes_) return &heading_;
  if (heading_.ParseFromString(heading_bytes_)) {
    parsed_bytes_.swap(heading_bytes_);
    return &heading_;
  }
  heading_.Clear();
  parsed_bytes_.clear();
  return nullptr;
}

bool LikeTasks::Read(std::string_view wire) {
  key_.clear();
  pieces_.clear();
  heading_bytes_.clear();
  Fields fields(wire);
  while (fields.Next()) {
    if (IsHeading(fields)) {
      heading_bytes_ += fields.whole();
      continue;
    }
    const bool for_each = fields.Is(v1::Task::kForEachFieldNumber);
    if (!key_.empty() || !(for_each || fields.Is(v1::Task::kKernelFieldNumber)) ||
        !ReadWork(fields.content(), for_each)) {
      return false;
    }
  }
  return fields.Ended() && !key_.empty();
}

bool LikeTasks::ReadWork(std::string_view wire, bool for_each) {
  key_ += for_each ? 'F' : 'K';
  const char* copied = wire.begin();
  Fields fields(wire);
  while (fields.Next()) {
    const std::optional<std::string_view> operand = OperandIn(fields, for_each);
    if (!operand) continue;
    const auto [entry, fresh] = operands_[for_each ? 1 : 0].try_emplace(*operand);
    if (fresh) entry->second = Examine(*operand, for_each);
    const auto& [piece, form] = entry->second;
    if (form == 0) return false;
    // A body's names for one piece become one name.
    if (for_each && std::ranges::contains(pieces_, piece)) return false;
    pieces_.push_back(piece);
    if (copied != fields.whole().begin()) key_ += std::string_view(copied, fields.whole().begin());
    copied = fields.whole().end();
    key_ += kOperandMark;
    for (int shift = 0; shift < kFormBits; shift += 8) key_ += static_cast<char>(form >> shift);
  }
  if (copied != wire.end()) key_ += std::string_view(copied, wire.end());
  return fields.Ended();
}

LikeTasks::KnownOperand LikeTasks::Examine(std::string_view wire, bool for_each) {
  if (forms_.size() > 2 * kMaxRemembered || !operand_.ParseFromString(wire)) return {};
  const auto named = scope_.data.find(operand_.data().name());
  if (!operand_.data().views().empty() || operand_.has_offset() || named == scope_.data.end() ||
      named->second.view || named->second.kind != NamedData::Kind::kArray)
    return {};
  TaskChecker checker(builder_, scope_, v1::Task::default_instance(), 0);
  const absl::StatusOr<NamedData> data = checker.Find(operand_.data());
  const absl::StatusOr<DenseArray> array = data.ok() ? checker.Dense(*data) : data.status();
  if (!array.ok()) return {};

  const bool by_own_name = for_each && operand_.name().empty();
  const std::string& name = by_own_name ? operand_.data().name() : operand_.name();
  const ElementType& type = *array->type;
  const int64_t numbers[] = {
      operand_.access(),         operand_.reset(),        data->frozen + 2 * data->frozen_in_store,
      Number(type.dtype),        type.struct_bytes,       std::ssize(name),
      std::ssize(operand_.op()), std::ssize(array->shape)};
  const auto bytes_of = [](std::span<const int64_t> list) {
    return std::string_view(reinterpret_cast<const char*>(list.data()), list.size_bytes());
  };
  form_.clear();
  absl::StrAppend(&form_, bytes_of(numbers), name, operand_.op(), bytes_of(array->shape),
                  type.struct_name);
  return {array->piece, forms_.try_emplace(form_, forms_.size() + 1).first->second};
}

void LikeTasks::CopyWork(Task& task) const {
  const Task& model = builder_.graph().tasks[model_];
  task.work = model.work;
  task.operands = model.operands;
  for (size_t index = 0; index < pieces_.size(); ++index)
    task.operands[index].data = pieces_[index];
  const auto* loop = std::get_if<ForEachTask>(&task.work);
  const bool on_host = task.place == Place::kHost;
  builder_.UseAgain(loop != nullptr ? loop->kernel : std::get<KernelTask>(task.work).kernel,
                    on_host, !on_host);
}

void LikeTasks::Learn(TaskId checked) {
  if (key_.empty()) return;
  const Task& task = builder_.graph().tasks[checked];
  if (!task.is_plain) return;
  // Structs and symbols bring further operands.
  if (!std::ranges::equal(task.operands, pieces_, {}, &Operand::data)) return;
  // A body may give two operands one name, but only if they are the same data.
  if (const auto* loop = std::get_if<ForEachTask>(&task.work);
      loop != nullptr && std::ranges::count(loop->arguments.relocations, Relocation::Kind::kOperand,
                                            &Relocation::kind) != std::ssize(pieces_)) {
    return;
  }
  models_.emplace(key_, checked);
}

}  // namespace weft::check
