// Builds a summary's expressions. Those that are alike get one number.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "core/graph/summary.h"

namespace weft::ptx {

class Expressions {
 public:
  using Op = Expression::Op;

  Expressions();

  const Expression& operator[](uint32_t id) const { return nodes_[id].expression; }
  // The innermost loop from pass to pass of which it may change.
  uint32_t LoopOf(uint32_t id) const { return nodes_[id].loop; }

  uint32_t Constant(int64_t value, uint32_t bits);
  uint32_t Make(Op op, uint32_t bits, uint32_t a = 0, uint32_t b = 0, bool is_signed = false,
                int64_t number = 0);
  uint32_t Choose(Op select_or_phi, uint32_t bits, uint32_t choice, uint32_t first,
                  uint32_t second);
  uint32_t Not(uint32_t predicate);
  uint32_t Both(uint32_t a, uint32_t b);
  uint32_t After(uint32_t value, uint32_t exit, uint32_t outer_loop);

  // The rest are unknown in the summary.
  uint32_t Function(std::string_view name, uint32_t bits, std::span<const uint32_t> inputs);
  // Loads from one address are alike if they have the same `version` of memory.
  uint32_t Load(uint32_t address, uint32_t bits, uint32_t version, uint32_t loop);
  // It is like no other. Define can give it a meaning later.
  uint32_t Unique(uint32_t bits, uint32_t loop);
  void Define(uint32_t unique, const Expression& meaning) { nodes_[unique].expression = meaning; }

  // Takes a sum with a constant apart.
  std::pair<uint32_t, int64_t> SplitOffset(uint32_t id) const;
  // The integers and the addresses of the loads that a value is computed from, in a fixed order.
  // Returns false if there is more to it.
  bool FindInputs(uint32_t id, std::vector<uint32_t>& inputs) const;

  // Moves what the summary's uses need into it, and renumbers them.
  void ExportTo(Summary& summary) const;

 private:
  enum class Source : uint8_t { kLaunch, kArithmeticOnData, kLoad, kUnique };
  struct Node {
    Expression expression;
    uint32_t loop = 0;
    Source source = Source::kLaunch;
  };

  uint32_t Add(Node node);
  uint32_t Derive(const Expression& expression);
  std::optional<uint32_t> Simplify(const Expression& expression);
  std::optional<uint32_t> SimplifyShift(const Expression& shift);
  std::optional<int64_t> ConstantIn(uint32_t id) const;

  std::vector<Node> nodes_;
  absl::btree_map<Expression, uint32_t> numbers_;
  absl::flat_hash_map<std::string, int64_t> functions_;
};

}  // namespace weft::ptx
