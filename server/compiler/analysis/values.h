// Finds the registers whose values are polynomials of a launch's numbers, and the predicates that
// compare those. Only a register that one instruction sets has such a value everywhere.
#pragma once

#include <optional>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "core/graph/summary.h"
#include "server/compiler/analysis/registers.h"

namespace weft::ptx {

// A register has the low bits of the polynomial, provided that all threads meet the assumption.
struct Value {
  Polynomial polynomial;
  Condition assumption;
};

// True for just the threads that meet the condition, under the same proviso.
struct Test {
  Condition condition;
  Condition assumption;
};

std::optional<Test> Both(const std::optional<Test>& a, const std::optional<Test>& b);

class Values {
 public:
  // The entry must have been verified, and must outlive this. `indices` is as Summarise has it.
  Values(const Function& entry, std::optional<uint32_t> indices);

  // `bits` is the size as which a number is read.
  std::optional<Value> Of(const Operand& operand, uint32_t bits) const;
  // When a predicate has the value `wanted`.
  std::optional<Test> When(const Operand& predicate, bool wanted) const;

 private:
  struct Predicate {
    std::optional<Test> when_false;
    std::optional<Test> when_true;
  };

  std::optional<Value> ResultOf(const Instruction& instruction,
                                std::span<const Operand* const> results, size_t at) const;
  void NoteTest(const Instruction& instruction, RegisterId result);
  std::optional<Value> Load(const Instruction& instruction, uint64_t at,
                            const Operand& result) const;
  std::optional<Value> Compute(const Instruction& instruction, Type type) const;
  std::optional<Value> Multiply(const Instruction& instruction, Type type) const;
  Predicate Decide(const Instruction& instruction, Type type) const;

  const Function& entry_;
  const std::optional<uint32_t> indices_;
  absl::flat_hash_map<RegisterId, Value> values_;
  absl::flat_hash_map<RegisterId, Predicate> predicates_;
  absl::flat_hash_map<RegisterId, std::pair<std::optional<Value>, std::optional<Value>>> maxima_;
};

}  // namespace weft::ptx
