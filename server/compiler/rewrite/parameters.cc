#include "server/compiler/rewrite/parameters.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "base/status_macros.h"
#include "core/graph/kernel.h"
#include "server/compiler/analysis/registers.h"
#include "server/compiler/ptx/printer.h"
#include "server/compiler/rewrite/snippets.h"

namespace weft::ptx {
namespace {

using Kind = Operand::Kind;

constexpr int64_t kWordBytes = kArgumentAlignment;

// Returns the position of "param" among the modifiers, or their end.
auto FindParamSpace(Instruction& instruction) {
  return std::ranges::find_if(instruction.modifiers, [](std::string_view modifier) {
    return modifier == "param" || modifier == "param::entry";
  });
}

class ParameterMover {
 public:
  ParameterMover(Function& entry, const Destination& destination)
      : entry_(entry), destination_(destination), loads_(entry) {}

  absl::StatusOr<uint32_t> Run() {
    int64_t bytes = 0;
    for (const Variable& parameter : entry_.parameters) {
      if (parameter.bytes() > kMaxArgumentBytes - bytes ||
          parameter.type.kind == Type::Kind::kOpaque) {
        return absl::FailedPreconditionError("a parameter is too large, or is a texture");
      }
      bytes += (static_cast<int64_t>(parameter.bytes()) + kWordBytes - 1) / kWordBytes * kWordBytes;
      is_overaligned_ |= std::max(parameter.alignment,
                                  parameter.type.bits / 8 * parameter.vector_length) > kWordBytes;
    }
    words_ = std::min<int64_t>(bytes / kWordBytes, destination_.words_in_registers);
    for (const Statement& statement : entry_.body) {
      if (const auto* instruction = std::get_if<Instruction>(&statement)) {
        WEFT_RETURN_IF_ERROR(Rewrite(*instruction));
      } else {
        body_.push_back(statement);
      }
    }
    entry_.body = std::move(body_);
    return bytes / kWordBytes;
  }

 private:
  static bool IsParameter(const Operand& operand) {
    return operand.has_name() && operand.binding == Binding::kParameter;
  }
  static bool TakesAddress(const Instruction& instruction) {
    return (instruction.opcode == "mov" || instruction.opcode == "cvta") && instruction.type() &&
           instruction.type()->bits == 64 && instruction.operands.size() == 2 &&
           instruction.operands[1].kind == Kind::kName && IsParameter(instruction.operands[1]);
  }

  std::optional<int64_t> OffsetOf(const Operand& operand) const {
    return loads_.TargetOf(operand).transform(
        [](ArgumentLoads::Source source) { return static_cast<int64_t>(source.at); });
  }

  absl::Status Rewrite(Instruction instruction) {
    const auto space = FindParamSpace(instruction);
    const bool in_param_space = space != instruction.modifiers.end();
    if (in_param_space && instruction.opcode == "ld") {
      const Operand& address = instruction.operands[1];
      if (const std::optional<int64_t> offset = OffsetOf(address))
        return LoadFrom(*offset, instruction);
      const Variable* base = entry_.VariableOf(address);
      if (base != nullptr && base->space == "reg") {  // Or else it is the result of a call.
        WEFT_RETURN_IF_ERROR(CheckAlignment());
        *space = destination_.argument_space;
      }
    } else if (in_param_space && instruction.opcode != "st") {
      if (instruction.opcode != "cvta" || instruction.Has("to")) {
        return absl::FailedPreconditionError("it asks whether an address is a parameter's");
      }
      WEFT_RETURN_IF_ERROR(CheckAlignment());
      *space = destination_.argument_space;
    }
    if (TakesAddress(instruction) && OffsetOf(instruction.operands[1])) {
      Emit(instruction,
           absl::Substitute("add.u64 $0, weft_arguments, $1;", Print(instruction.operands[0]),
                            *OffsetOf(instruction.operands[1])));
      if (instruction.opcode == "mov") return absl::OkStatus();
      instruction.operands[1] = instruction.operands[0];
    }
    bool names_parameter = false;
    instruction.ForEachOperand([&](Operand& operand) { names_parameter |= IsParameter(operand); });
    body_.emplace_back(std::move(instruction));
    return names_parameter ? absl::FailedPreconditionError("it uses a parameter in an unknown way")
                           : absl::OkStatus();
  }

  absl::Status CheckAlignment() const {
    return is_overaligned_
               ? absl::FailedPreconditionError("a parameter needs more than a word's alignment")
               : absl::OkStatus();
  }

  absl::Status LoadFrom(int64_t offset, const Instruction& load) {
    const Operand& result = load.operands[0];
    const uint32_t bits = load.type()->bits;
    for (const Operand& target :
         result.kind == Kind::kVector ? std::span(result.items) : std::span(&result, 1)) {
      const Variable* variable = entry_.VariableOf(target);
      if (target.text != "_") {
        if (variable == nullptr || target.binding != Binding::kLocal ||
            variable->vector_length != 1 || bits > 8 * kWordBytes || offset % (bits / 8) != 0) {
          return absl::FailedPreconditionError("it loads a parameter in an unknown way");
        }
        Emit(
            load,
            offset / kWordBytes < words_
                ? TakeFromWord(absl::StrCat("weft_word", offset / kWordBytes), offset % kWordBytes,
                               *load.type(), target.text, variable->type)
                : absl::Substitute("ld.$0.$1 $2, [weft_arguments+$3];", destination_.argument_space,
                                   load.modifiers.back(), target.text, offset));
      }
      offset += bits / 8;
    }
    return absl::OkStatus();
  }

  void Emit(const Instruction& original, std::string_view text) {
    AppendCode(text, body_, original.guard);
  }

  Function& entry_;
  const Destination& destination_;
  const ArgumentLoads loads_;
  int64_t words_ = 0;  // Those in registers.
  bool is_overaligned_ = false;
  std::vector<Statement> body_;
};

}  // namespace

absl::StatusOr<uint32_t> MoveParameters(Function& entry, const Destination& destination) {
  return ParameterMover(entry, destination).Run();
}

}  // namespace weft::ptx
