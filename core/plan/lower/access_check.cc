#include "core/plan/lower/access_check.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

constexpr uint64_t kGuardBytes = 4096;

// An element that a task left alone keeps its poison, but so may one that it set to that very
// value. Two runs with different poisons tell them apart. A kernel that can change its module's
// variables runs only once.
bool RunsTwice(const Planning& planning) {
  return VariableGroup(planning.task(), planning.request.facts) == 0 &&
         std::ranges::contains(planning.task().operands, Access::kWrite, &Operand::access);
}

class Checker {
 public:
  Checker(Planning& planning, const OperandBuffers& buffers)
      : planning_(planning),
        builder_(planning.builder),
        operands_(planning.task().operands),
        buffers_(buffers) {}

  // Consumes a shadow for each operand, and returns the copies inside them.
  OperandBuffers RunOnce(std::span<const BufferId>& shadows, uint8_t poison,
                         absl::FunctionRef<void(const OperandBuffers&)> run) {
    OperandBuffers guarded(buffers_.size());
    OperandBuffers copies(buffers_.size());
    ForEachOperand([&](size_t index, BufferId real) {
      guarded[index] = shadows.front();
      copies[index] = MakeCopy(shadows.front(), real, operands_[index].access, poison);
      shadows = shadows.subspan(1);
    });
    run(copies);
    ForEachOperand([&](size_t index, BufferId real) {
      for (const uint64_t offset : {uint64_t{0}, kGuardBytes + Bytes(real)}) {
        const Address guard{*guarded[index], offset};
        Verify(index, {VerifyStep::Test::kIntact, guard, guard, kGuardBytes},
               offset == 0 ? "writes just before the start of" : "writes just past the end of",
               "check its indices against the data's shape");
      }
      if (operands_[index].access == Access::kRead) {
        Verify(index, {VerifyStep::Test::kEqual, {*copies[index]}, {real}, Bytes(real)},
               "changes what it says it only reads:", "list it under update");
      }
    });
    return copies;
  }

  void VerifyWritten(const OperandBuffers& first, const OperandBuffers& second) {
    ForEachOperand([&](size_t index, BufferId real) {
      if (operands_[index].access != Access::kWrite) return;
      const ElementType& type =
          planning_.graph.variables[operands_[index].data.variable].layout.type;
      Verify(index,
             {VerifyStep::Test::kWritten,
              {*first[index]},
              {*second[index]},
              Bytes(real),
              type.bytes()},
             "leaves unwritten a part of",
             "write promises to overwrite all of it; list it under update");
    });
  }

  void CopyBack(const OperandBuffers& copies) {
    ForEachOperand([&](size_t index, BufferId real) {
      if (operands_[index].access == Access::kRead) return;
      builder_.AddSupport(
          WholeCopy(builder_.plan(), CopyStep::Purpose::kTask, *copies[index], real));
    });
  }

 private:
  void ForEachOperand(absl::FunctionRef<void(size_t, BufferId)> visit) const {
    for (size_t index = 0; index < buffers_.size(); ++index) {
      if (const std::optional<BufferId> buffer = buffers_[index]) visit(index, *buffer);
    }
  }

  uint64_t Bytes(BufferId buffer) const { return builder_.plan().buffers[buffer].bytes; }

  BufferId MakeCopy(BufferId shadow, BufferId real, Access access, uint8_t poison) {
    const Plan& plan = builder_.plan();
    const auto fill = [&](BufferId buffer, uint8_t byte) {
      builder_.AddSupport(WholeFill(plan, buffer, {std::string(1, static_cast<char>(byte))}));
    };
    Buffer inside = plan.buffers[shadow];
    inside.offset += kGuardBytes;
    inside.bytes = Bytes(real);
    const BufferId copy = builder_.AddBuffer(std::move(inside));
    fill(shadow, VerifyStep::kFirstPoison);
    if (access == Access::kWrite) {
      fill(copy, poison);
    } else {
      builder_.AddSupport(WholeCopy(plan, CopyStep::Purpose::kTask, real, copy));
    }
    return copy;
  }

  void Verify(size_t index, VerifyStep step, std::string_view problem, std::string_view advice) {
    const std::string name = planning_.graph.PieceName(operands_[index].data);
    step.failure = builder_.AddProblem(absl::StrCat(problem, " \"", name, "\""), advice, name);
    builder_.AddSupport({step, planning_.place()});
  }

  Planning& planning_;
  PlanBuilder& builder_;
  const Operands& operands_;
  const OperandBuffers& buffers_;
};

}  // namespace

void AppendShadows(const Planning& planning, std::span<const uint64_t> bytes,
                   std::vector<Instances::Temporary>& temporaries) {
  for (int round = RunsTwice(planning) ? 2 : 1; round > 0; --round) {
    for (size_t index = 0; index < bytes.size(); ++index) {
      if (bytes[index] == 0) continue;
      temporaries.push_back({bytes[index] + 2 * kGuardBytes,
                             absl::StrCat("checked ", planning.graph.PieceName(
                                                          planning.task().operands[index].data))});
    }
  }
}

void RunChecked(Planning& planning, const OperandBuffers& buffers,
                std::span<const BufferId> shadows,
                absl::FunctionRef<void(const OperandBuffers&)> run) {
  Checker checker(planning, buffers);
  const OperandBuffers first = checker.RunOnce(shadows, VerifyStep::kFirstPoison, run);
  if (RunsTwice(planning)) {
    checker.VerifyWritten(first, checker.RunOnce(shadows, VerifyStep::kSecondPoison, run));
  }
  checker.CopyBack(first);
}

}  // namespace weft
