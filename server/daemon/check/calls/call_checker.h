// What the check of each library routine is written with.
#pragma once

#include <array>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "server/daemon/check/task_checker.h"

namespace weft::check {

// An argument that is data, before it becomes an operand.
struct CallArray {
  std::string_view argument;
  NamedData data;
  ElementType type;
  View view;
  Terms shape;  // As the task gives it. Changes to `view` leave it alone.

  size_t rank() const { return shape.size(); }
  // Counts from the last dimension, which is -1.
  Term extent(int back) const { return shape[rank() + back]; }
  Terms Stack() const { return {shape.begin(), shape.end() - 2}; }  // All but a matrix's extents.
};

// Appends extents to those of a stack.
Terms Join(Terms stack, std::initializer_list<Term> rest);

class CallChecker {
 public:
  // How a routine takes an operand. Any view that it can't take is packed.
  enum class Takes : uint8_t {
    kDense,
    kRows,  // The last stride must be 1.
    kAnyStrides,
    kScratch,  // Always a dense copy, which the routine may overwrite.
  };

  CallChecker(TaskChecker& checker, const v1::Call& message);

  TaskChecker& task() { return checker_; }
  FormulaBuilder& formulas() { return checker_.builder().formulas(); }
  CallSpec& spec() { return work_.spec; }
  int64_t Most(Term term) { return formulas().BoundsOf(term).most; }

  absl::Status Refuse(std::string_view problem, std::string_view advice,
                      std::string_view data = "") const;
  absl::Status RefuseArray(const CallArray& array, std::string_view needed) const;

  bool Has(std::string_view argument) const { return Find(argument) != nullptr; }
  absl::StatusOr<NamedData> Data(std::string_view argument);
  absl::StatusOr<CallArray> ToArray(std::string_view argument, NamedData data);
  absl::StatusOr<CallArray> Array(std::string_view argument, size_t least_rank,
                                  size_t most_rank = kMaxRank);
  // An array whose type and shape follow from the others.
  absl::StatusOr<CallArray> Shaped(std::string_view argument, DType dtype, const Terms& shape);
  absl::Status Expect(CallArray& array, DType dtype, const Terms& shape);
  // Sets the spec's dtype.
  absl::Status TakeType(const CallArray& array, std::initializer_list<DType> allowed);
  // Refuses, or fails the job, where an array has more than a library's `int` can count.
  absl::Status CheckFits32Bits(CallArray& array, Term count, std::string_view what);

  absl::StatusOr<bool> Flag(std::string_view argument) const;
  // The first word is the default.
  absl::StatusOr<size_t> Word(std::string_view argument,
                              std::initializer_list<std::string_view> words) const;
  absl::Status TakeTriangle();
  // Empty if there are none.
  absl::StatusOr<std::vector<int64_t>> Axes() const;

  // Changes the view that the routine gets.
  absl::Status Permute(CallArray& array, std::span<const size_t> axes) const;
  absl::Status SwapLastTwo(CallArray& array) const;

  // These make the call's operands, in order, and then its factors.
  absl::Status Add(CallArray array, Access access, Takes takes = Takes::kDense);
  // With a beta of 0 the last array is only written, unless `keeps_some` of it.
  absl::Status AddFactors(bool has_beta, bool keeps_some = false);
  void SetExtents(Term m, Term n, Term k);
  absl::Status Finish();

 private:
  const v1::Call::Value* Find(std::string_view argument) const;
  absl::StatusOr<CallTask::Factor> Factor(std::string_view argument, int64_t by_default);

  TaskChecker& checker_;
  const v1::Call& message_;
  CallTask work_;
};

}  // namespace weft::check
