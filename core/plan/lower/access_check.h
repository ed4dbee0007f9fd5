// `--check`: runs a task on guarded copies of its operands, and verifies what it did to them.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "core/plan/lower/planning.h"

namespace weft {

// Lists of up to this many operands need no heap allocation.
constexpr size_t kUsualOperands = 8;

// For each of a task's operands, its instance or its partial; nothing if it has no bytes.
using OperandBuffers = absl::InlinedVector<std::optional<BufferId>, kUsualOperands>;

// The memory that RunChecked needs for the current task, given the bytes of each operand's buffer.
void AppendShadows(const Planning& planning, std::span<const uint64_t> bytes,
                   std::vector<Instances::Temporary>& temporaries);

// `run` adds the task's work on the buffers that it is given. The plan must be serial.
void RunChecked(Planning& planning, const OperandBuffers& buffers,
                std::span<const BufferId> shadows,
                absl::FunctionRef<void(const OperandBuffers&)> run);

}  // namespace weft
