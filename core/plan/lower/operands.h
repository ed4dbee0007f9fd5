// Gets a task's operands ready for its work: their instances, views, packed copies and partials.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/plan/lower/access_check.h"
#include "core/plan/lower/planning.h"

namespace weft {

// Where a task finds one operand in its buffer. The terms are the plan's.
struct Placed {
  Term offset;  // In bytes.
  Terms shape;
  Terms strides;  // In elements.
  Term bytes;     // From its first element to the end of its last.
};

struct ReadyOperands {
  const OperandBuffers& buffers;
  std::span<const BufferId> temporaries;
  // These two are empty for a plain task, unless it asks.
  std::span<const Placed> placed;
  std::span<const Part> parts;
};

struct Needs {
  // How many parts a scalar's partial has: a for_each writes one from each block. With 0, a partial
  // has the shape of its operand, and starts as the identity.
  uint32_t scalar_parts = 0;
  std::vector<Instances::Temporary> temporaries;
  bool is_call = false;  // It is given `placed` always, and `--check` leaves it alone.
};

// Takes the current task's operands through the MSIR table, around its work.
absl::Status WithOperands(Planning& planning, Needs needs,
                          absl::FunctionRef<void(const ReadyOperands&)> work);

// Copies a view into the start of a buffer at the same place, as a dense array.
absl::Status CopyOut(Planning& planning, const Operand& operand, Place place, Address to);

CallOperand ToCallOperand(Planning& planning, uint32_t index, std::optional<BufferId> buffer,
                          bool written, const Placed& placed);

}  // namespace weft
