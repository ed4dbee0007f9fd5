// What every kind of task needs in order to be checked, and the check of each kind that has no
// tasks within it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "server/daemon/check/builder.h"
#include "server/daemon/check/scope.h"

namespace weft::check {

// CUDA's limit on a launch's arguments, rounded down to their alignment.
constexpr size_t kMaxArgumentBytes = 32760;

// An array, a tile or a view, which a task can be given a pointer to.
struct DenseArray {
  std::string_view name;
  PieceRef piece;
  const ElementType* type = nullptr;
  Extents shape;  // The most that each extent can be.
  std::shared_ptr<const View> view;
  uint32_t operand = 0;  // Its index in Task::operands, once it is one.

  std::string Describe() const;  // `"x", which is f32[4]`
};

class TaskChecker {
 public:
  // `position` counts from 1 in the task's own list.
  TaskChecker(GraphBuilder& builder, Scope& scope, const v1::Task& message, int position);

  GraphBuilder& builder() const { return builder_; }
  Scope& scope() const { return scope_; }
  const v1::Task& message() const { return message_; }
  Task& task() { return task_; }

  // Returns an error about the task. `problem` continues the task's label, as in `reads "x", which
  // is not declared`.
  absl::Status Refuse(std::string_view problem, std::string_view advice = "",
                      std::string_view data = "") const;
  // Says which task, and which part of it, an error from values.h is about.
  template <typename T>
  absl::StatusOr<T> Explain(std::string_view part, absl::StatusOr<T> result) const {
    if (result.ok()) return result;
    return Refuse(absl::StrCat("has a bad ", part, ": ", result.status().message()));
  }

  absl::StatusOr<NamedData> Find(const v1::DataRef& ref);
  absl::StatusOr<NamedValue> FindValue(std::string_view name) const;
  absl::Status CheckIsArray(const NamedData& data) const;
  absl::Status CheckMayChange(const NamedData& data) const;
  absl::StatusOr<DenseArray> Dense(const NamedData& data) const;

  // In expressions.cc. Data that they name becomes an operand.
  absl::StatusOr<Term> ToTerm(const v1::Expression& expression);
  absl::StatusOr<Term> ToTerm(std::string_view name);
  absl::StatusOr<Term> ToTerm(const v1::DataRef& ref);
  // Refuses a term that fails in every run.
  absl::StatusOr<Term> Sound(std::string_view part, Term term, std::string_view data = "") const;
  // Returns `a`, which fails where it isn't `b`.
  absl::StatusOr<Term> Equal(std::string_view part, Term a, Term b, std::string_view problem) const;
  // For a task that the planner fetches no scalars for. `part` is what may not have any.
  absl::Status RefuseScalars(std::string_view part) const;

  // In views.cc.
  void SetView(NamedData& data, View view) const;
  ViewId Keep(const NamedData& data);

  // A view that isn't dense is packed, unless the caller then says otherwise.
  absl::StatusOr<DenseArray> AddOperand(const NamedData& data, Access access);
  void Pack(uint32_t operand);
  // Adds an array, each member of a bundle, or a token. `visit` sees all but a token, with the
  // member's name if it is one. `in_body` says that a for_each names it, and so never sees a
  // partial.
  absl::Status AddOperands(
      const v1::Operand& operand, bool in_body,
      absl::FunctionRef<absl::Status(std::string_view member, const DenseArray&)> visit);

  KernelId UseKernel(decltype(Kernel::code) code, uint32_t line);

  // Puts the tokens and the scalars of formulas last, and looks for data that is named twice.
  absl::Status FinishOperands();

 private:
  absl::Status ApplyViews(const v1::DataRef& ref, NamedData& data);
  absl::Status FindTile(const v1::DataRef& ref, NamedData& data) const;
  absl::Status AddReduction(const v1::Operand& operand, const DenseArray& array, bool in_body);
  absl::Status CheckRepeats(std::span<Operand> operands);
  absl::StatusOr<ReductionId> FindReduction(std::string_view op, const DenseArray& array,
                                            bool in_body);

  GraphBuilder& builder_;
  Scope& scope_;
  const v1::Task& message_;
  int position_;
  Task task_;
  std::vector<Operand> tokens_;
  std::vector<Operand> values_;
};

// A task's arguments while they are being laid out.
struct DraftArguments {
  std::string bytes;
  std::vector<Relocation> relocations;
};

// Pads the bytes to a multiple of `alignment`.
void Align(DraftArguments& arguments, size_t alignment);
void AppendRelocation(DraftArguments& arguments, Relocation::Kind kind, uint32_t index,
                      size_t bytes);
// Appends the value in the size of its own type. A loop index is a plain i64.
void AppendValue(DraftArguments& arguments, const NamedValue& value);
void AppendTerm(DraftArguments& arguments, Term term);
absl::StatusOr<TaskArguments> FinishArguments(TaskChecker& checker, DraftArguments& arguments);

// Axes may count back from -1. With none given, a permutation reverses them.
absl::StatusOr<std::vector<size_t>> ToAxes(const TaskChecker& checker,
                                           std::span<const int64_t> given, size_t rank,
                                           std::string_view name);
absl::StatusOr<std::vector<size_t>> ToPermutation(const TaskChecker& checker,
                                                  std::span<const int64_t> given, size_t rank,
                                                  std::string_view name);

absl::Status CheckForEach(TaskChecker& checker, const v1::ForEach& message);
absl::Status CheckKernel(TaskChecker& checker, const v1::Kernel& message);
absl::Status CheckCapture(TaskChecker& checker, const v1::Capture& message);
absl::Status CheckCall(TaskChecker& checker, const v1::Call& message);
absl::Status CheckCopy(TaskChecker& checker, const v1::Copy& message);
absl::Status CheckFill(TaskChecker& checker, const v1::Fill& message);
absl::Status CheckEmit(TaskChecker& checker, const v1::DataRef& message);
absl::Status CheckSave(TaskChecker& checker, const v1::DataRef& message);

// Checks and returns the data and parameters that a task gives to `child`.
absl::StatusOr<Scope::Given> CheckGiven(TaskChecker& checker, const v1::ChildGraph& message,
                                        const v1::Graph& child);

}  // namespace weft::check
