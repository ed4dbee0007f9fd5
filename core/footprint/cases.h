// Works out a summary's expressions for one launch, as linear forms of a thread's coordinates and
// of its loops' passes. Where that takes a choice, as at a `?:` or where paths meet, each outcome
// is a *case* of its own.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "core/footprint/polytope.h"
#include "core/graph/formula.h"
#include "core/graph/layout.h"
#include "core/graph/summary.h"
#include "core/graph/task_arguments.h"

namespace weft {

// A launch's threads are the points of a box. A kernel's has its threads' three dimensions and then
// its blocks'. A for_each's has its indices. These are the first variables of every case.
constexpr size_t kLaunchDimensions = 6;

struct Launch {
  TaskArguments arguments;
  std::array<int64_t, kLaunchDimensions> first{};
  std::array<int64_t, kLaunchDimensions> last{};
  std::vector<int64_t>
      sizes;  // For each relocation, the bytes of its operand or its loop's passes.
  std::vector<uint32_t>
      converted;                 // Where the arguments are that the kernel doesn't get as they are.
  std::optional<uint32_t> rank;  // Of a for_each.
  std::vector<Bounds> values;    // Empty, or for each relocation what its number can be.
  // If false, a run may have only a part of the box, and operands larger than `sizes`.
  bool is_exact = true;
  std::array<int64_t, kMaxIndices> most_extents{};  // Of such a run of a for_each.
};

class Case {
 public:
  // A number, or an address: an offset from the pointer that a relocation fills in.
  struct Value {
    LinearForm form;
    std::optional<uint32_t> relocation;
  };
  struct Variable {
    enum class Kind : uint8_t { kCoordinate, kPass, kQuotient, kArgument, kUnknown };

    Kind kind = Kind::kCoordinate;
    uint32_t at = 0;  // Of an argument, which is the same for all threads.
    int64_t least = 0;
    int64_t most = 0;
  };

  // The 64 bits of an expression as a signed number, or nothing if they are unknown.
  std::optional<Value> Evaluate(uint32_t expression);

  // The threads, passes and so on for which the case holds, and perhaps more.
  const Polytope& points() const { return points_; }
  // Whether it holds for all of those, whatever the data.
  bool is_exact() const { return is_exact_; }
  const std::vector<Variable>& variables() const { return variables_; }
  // The points meet these, and the definitions of quotients.
  const std::vector<LinearForm>& conditions() const { return conditions_; }

 private:
  friend class Cases;
  using Form = std::optional<LinearForm>;
  struct Exploration;
  struct Quotient {
    LinearForm dividend;
    int64_t divisor = 1;
    size_t variable = 0;
  };

  Case(const Summary& summary, const Launch& launch);

  const Expression& At(uint32_t id) const;
  bool Choose();
  void Require(const LinearForm& condition);
  bool Decide(const LinearForm& form);
  bool TakesFirstPath(uint32_t either);
  uint32_t Chosen(const Expression& choice);
  void Assume(uint32_t predicate, bool holds);
  std::pair<Form, Form> OperandsOf(const Expression& comparison, bool is_signed);
  void AssumeComparison(const Expression& comparison, bool holds);

  // These give a number that has the same low bits as the expression.
  std::optional<Value> ValueOf(uint32_t id);
  std::optional<Value> Compute(uint32_t id);
  std::optional<Value> ArgumentOf(const Expression& argument);
  Form FormOf(uint32_t id);
  Form Arithmetic(const Expression& expression);
  Form Product(const Expression& product);
  Form Division(const Expression& division);
  Form Bitwise(const Expression& operation);
  Form Masked(const LinearForm& form, int64_t mask, uint32_t bits);
  Form PassOf(uint32_t id);
  bool LimitPasses(const Expression& pass, size_t variable);

  // This gives the very number that the low bits stand for.
  Form Exactly(uint32_t id, uint32_t bits, bool is_signed);
  Form Floor(const LinearForm& form, int64_t divisor);
  Form NewVariable(Variable variable);
  Form Anything(uint32_t bits, bool is_signed = true);
  bool IsWithin(const LinearForm& form, Int128 least, Int128 most) const;
  // The same, but in a loop's test the question becomes an obligation.
  bool StaysWithin(const LinearForm& form, Int128 least, Int128 most);

  const Summary* summary_;
  const Launch* launch_;
  Exploration* exploration_ = nullptr;
  Polytope points_;
  bool is_exact_ = true;
  std::vector<Variable> variables_;
  std::vector<LinearForm> conditions_;
  std::vector<Quotient> quotients_;
  absl::flat_hash_map<uint32_t, std::optional<Value>> values_;
  absl::flat_hash_map<uint32_t, bool> truths_;  // For a kEither: whether it is by its first path.
  // While a loop's test is read: its pass, and what must hold for the test not to wrap around.
  std::optional<size_t> tested_pass_;
  std::vector<LinearForm> obligations_;
};

// The summary and the launch must outlive this. The summary may hold any numbers.
class Cases {
 public:
  Cases(const Summary& summary, const Launch& launch) : start_(summary, launch) {}

  // Visits cases that together have all the threads that take a path. What `visit` evaluates may
  // split a case further. Returns false if there are too many, having visited only some.
  bool ForEach(uint32_t path, absl::FunctionRef<void(Case&)> visit);

 private:
  static bool Explore(const Case& start, bool ignores_alternatives,
                      absl::FunctionRef<void(Case&)> visit);

  const Case start_;
  absl::flat_hash_map<uint32_t, std::vector<Case>> paths_;
};

}  // namespace weft
