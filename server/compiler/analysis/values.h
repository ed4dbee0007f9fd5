// Puts a kernel in SSA form, as a summary's expressions: what each register holds, and which
// threads come to each block. A register that a loop steps by a fixed amount is a multiple of the
// loop's passes, and any other that a loop changes is unknown.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/compiler/analysis/expressions.h"
#include "server/compiler/analysis/loops.h"
#include "server/compiler/analysis/registers.h"

namespace weft::ptx {

class Values {
 public:
  // What is known of an instruction that touches memory, or of a probe's weft.index.
  struct Facts {
    uint32_t path = Expression::kAnything;  // Which threads run it.
    std::vector<uint32_t> operands;         // Of a vector: a function of its items.
  };

  // The entry must have been verified, and it and the flow must outlive this. `indices` is as
  // Summarise has it.
  Values(const Function& entry, const ControlFlow& flow, std::optional<uint32_t> indices);

  // Returns null if the kernel is too tangled or too long for this, or the statement can't run.
  const Facts* At(uint32_t statement) const;
  // What an instruction gives its first result.
  uint32_t ResultAt(uint32_t statement) const { return results_[statement]; }
  uint32_t PathTo(uint32_t block) const { return paths_[block]; }
  // Whether an expression means the same in a block as where it was made.
  bool IsInScope(uint32_t expression, uint32_t block) const;
  const Loops& loops() const { return loops_; }
  Expressions& expressions() { return expressions_; }

 private:
  using Registers = absl::flat_hash_map<RegisterId, uint32_t>;
  struct State {
    Registers registers;  // Those that several instructions set.
    uint32_t memory = 0;  // Its version, which each store changes.
  };
  struct Carried {
    RegisterId id;
    uint32_t value = 0;  // At the start of a pass.
    uint32_t initial = 0;
  };
  struct LoopValues {
    std::vector<RegisterId> changed;
    std::vector<Carried> carried;
    uint32_t pass = 0;
    uint32_t exit = 0;
  };

  void CountDefinitions();
  void Enter();
  uint32_t FindPath(uint32_t arrival) const;
  bool CanAvoid(uint32_t start, uint32_t avoided) const;
  uint32_t TestOnEdge(uint32_t from, uint32_t to);
  void Run(uint32_t statement, const Instruction& instruction);
  uint32_t ResultOf(const Instruction& instruction, const Operand& result, size_t position);
  uint32_t Read(const Operand& operand, uint32_t bits);
  uint32_t ReadSpecial(const Operand& operand, uint32_t bits);
  uint32_t InScope(uint32_t value);
  uint32_t Unknown(uint32_t bits) { return expressions_.Unique(bits, loops_.Around(block_)); }

  void CloseLoop(uint32_t number);
  std::optional<uint32_t> StepOf(uint32_t next, uint32_t carried, uint32_t loop);
  bool IsLinear(uint32_t value, uint32_t loop, int depth) const;
  std::optional<uint32_t> LinearPartOf(uint32_t test, uint32_t loop);

  const Function& entry_;
  const ControlFlow& flow_;
  const Loops loops_;
  const ArgumentLoads arguments_;
  const std::optional<uint32_t> indices_;
  Expressions expressions_;

  absl::flat_hash_map<RegisterId, int> definitions_;
  absl::flat_hash_map<RegisterId, std::pair<uint32_t, uint32_t>> set_once_;  // Value and block.
  std::vector<State> states_;                                                // At each block's end.
  std::vector<uint32_t> results_;
  std::vector<uint32_t> paths_;
  std::vector<uint32_t> jump_tests_;
  std::vector<LoopValues> loop_values_;
  absl::flat_hash_map<uint32_t, Facts> facts_;
  uint32_t block_ = 0;
  uint32_t versions_ = 0;
};

}  // namespace weft::ptx
