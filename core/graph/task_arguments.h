// A task's argument bytes, as the checker leaves them for the planner.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

namespace weft {

// A position in a task's argument bytes whose value is filled in later.
struct Relocation {
  enum class Kind : uint8_t {
    // The address of the task's operands[index], or of its partial, is added to the word. An empty
    // one has none.
    kOperand,
    kParameter,  // The parameter with this index, in its own size.
    kLoopIndex,  // BodyName::Kind::kLoopIndex, of the loop that has `index` loops around it.
    kLoopValue,  // The same index as a plain i64.
    kFormula,    // The i64 of the FormulaId `index`. It may follow a kOperand at the same place.
  };

  uint32_t at = 0;
  Kind kind = Kind::kOperand;
  uint32_t index = 0;
};

// A view into the graph's ArgumentPool. Tasks that differ only in their operands can share one.
struct TaskArguments {
  std::string_view bytes;  // Laid out as kernel.h says.
  std::span<const Relocation> relocations;
};

// Owns arguments. The views that Keep returns are valid while the pool, or any copy of it, lives.
class ArgumentPool {
 public:
  TaskArguments Keep(std::string_view bytes, std::span<const Relocation> relocations = {});
  // Returns other bytes with the same relocations. AsWritten leads back from them.
  TaskArguments Replace(const TaskArguments& written, std::string_view bytes);
  std::string_view AsWritten(const TaskArguments& arguments) const;
  size_t bytes() const { return bytes_; }

 private:
  struct Memory;

  std::shared_ptr<Memory> memory_;
  size_t bytes_ = 0;
};

}  // namespace weft
