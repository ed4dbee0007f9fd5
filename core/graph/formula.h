// Integers that are known only when a job runs: formulas of its parameters, its loops' indices and
// its scalar data.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/graph/ids.h"

namespace weft {

// A job's parameters are one string of bytes, with this many for each. An integer is extended to
// 8 of them, by its sign if it has one.
constexpr uint32_t kParameterBytes = 16;

enum class FormulaId : uint32_t {};  // 0 stands for none.

// A number, or else a formula.
struct Term {
  int64_t number = 0;
  FormulaId formula{};

  static Term Of(FormulaId id) { return {0, id}; }
  bool is_known() const { return formula == FormulaId{}; }
  bool operator==(const Term&) const = default;
};
using Terms = std::vector<Term>;

// Both ends are included.
struct Bounds {
  int64_t least = INT64_MIN;
  int64_t most = INT64_MAX;

  bool operator==(const Bounds&) const = default;
};

struct Formula {
  enum class Op : uint8_t {
    // In these three, `a` is a number that says which one.
    kParameter,
    kCounter,  // The index of the loop that has `a` loops around it.
    kScalar,   // One of the task's operands that have Operand::is_value. Plans have none.
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,  // These two are C's.
    kRemainder,
    kFloorDivide,  // These two are Python's.
    kModulo,
    kCeilDivide,
    kMin,
    kMax,
    // The rest have the value of `a`. These two fail unless it compares so with `b`.
    kAtLeast,
    kAtMost,
    kAfter,  // It fails if `b` does.
  };

  // The bits of `inputs`. Those below them stand for the counters.
  static constexpr uint64_t kParameters = uint64_t{1} << 62;
  static constexpr uint64_t kScalars = uint64_t{1} << 63;

  Op op = Op::kParameter;
  Term a;
  Term b;
  uint32_t problem = 0;  // In Formulas::problems.
  Bounds bounds;         // Of its value, whenever it has one.
  uint64_t inputs = 0;   // With none, it always fails.
  uint32_t depth = 0;
};

// In the text of a problem, these stand for the values of `a` and `b`.
constexpr std::string_view kValueMark = "\1";
constexpr std::string_view kBoundMark = "\2";

struct Formulas {
  IdVector<FormulaId, Formula> nodes = {Formula()};
  std::vector<std::string> problems;

  Bounds BoundsOf(Term term) const {
    return term.is_known() ? Bounds{term.number, term.number} : nodes[term.formula].bounds;
  }
  uint64_t InputsOf(Term term) const { return nodes[term.formula].inputs; }
};

// Adds formulas, each only once, and works out what is already known. No method fails: what has no
// value, such as 1 / 0, becomes a formula that fails.
class FormulaBuilder {
 public:
  explicit FormulaBuilder(Formulas& formulas) : formulas_(formulas) {}

  const Formulas& formulas() const { return formulas_; }
  Bounds BoundsOf(Term term) const { return formulas_.BoundsOf(term); }

  Term Input(Formula::Op op, uint32_t number, Bounds bounds);
  Term Apply(Formula::Op op, Term a, Term b, std::string_view problem = "");

  Term Add(Term a, Term b) { return Apply(Formula::Op::kAdd, a, b); }
  Term Subtract(Term a, Term b) { return Apply(Formula::Op::kSubtract, a, b); }
  Term Multiply(Term a, Term b) { return Apply(Formula::Op::kMultiply, a, b); }
  Term Min(Term a, Term b) { return Apply(Formula::Op::kMin, a, b); }
  Term Max(Term a, Term b) { return Apply(Formula::Op::kMax, a, b); }
  Term After(Term value, Term first) { return Apply(Formula::Op::kAfter, value, first); }
  // The problem's kBoundMark stands for `most`, whichever test fails.
  Term Within(Term value, Term least, Term most, std::string_view problem);
  Term Product(std::span<const Term> factors);

  // Returns a - b if that is the same for all inputs.
  std::optional<int64_t> Difference(Term a, Term b) const;

 private:
  using Key =
      std::tuple<Formula::Op, int64_t, FormulaId, int64_t, FormulaId, uint32_t, int64_t, int64_t>;

  std::optional<Term> Simplify(Formula::Op op, Term a, Term b) const;
  Term Keep(const Formula& formula);

  Formulas& formulas_;
  absl::flat_hash_map<Key, FormulaId> known_;
  absl::flat_hash_map<std::string, uint32_t> problems_;
};

// Works out formulas for one set of inputs, each only once. Its arguments must outlive it.
class Evaluator {
 public:
  Evaluator(const Formulas& formulas, std::string_view parameters,
            std::span<const int64_t> counters = {})
      : formulas_(formulas), parameters_(parameters), counters_(counters) {}

  // The term mustn't have an input that this lacks. An error doesn't name the task.
  absl::StatusOr<int64_t> ValueOf(Term term);

 private:
  absl::StatusOr<int64_t> Compute(const Formula& formula);

  const Formulas& formulas_;
  const std::string_view parameters_;
  const std::span<const int64_t> counters_;
  absl::flat_hash_map<FormulaId, int64_t> values_;
};

}  // namespace weft
