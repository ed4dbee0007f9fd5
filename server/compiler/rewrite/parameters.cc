#include "server/compiler/rewrite/parameters.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "base/status_macros.h"
#include "core/graph/kernel.h"
#include "server/compiler/analysis/registers.h"
#include "server/compiler/ptx/parser.h"
#include "server/compiler/ptx/printer.h"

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
      : entry_(entry), destination_(destination) {}

  absl::StatusOr<uint32_t> Run() {
    int64_t bytes = 0;
    for (const Variable& parameter : entry_.parameters) {
      if (parameter.bytes() > kMaxArgumentBytes - bytes ||
          parameter.type.kind == Type::Kind::kOpaque) {
        return absl::FailedPreconditionError("a parameter is too large, or is a texture");
      }
      offsets_.push_back(bytes);
      bytes += (static_cast<int64_t>(parameter.bytes()) + kWordBytes - 1) / kWordBytes * kWordBytes;
      is_overaligned_ |= std::max(parameter.alignment,
                                  parameter.type.bits / 8 * parameter.vector_length) > kWordBytes;
    }
    words_ = std::min<int64_t>(bytes / kWordBytes, destination_.words_in_registers);
    FindAddressRegisters();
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
  using Register = std::pair<uint32_t, std::string_view>;  // Its declaration and its name.

  static bool IsParameter(const Operand& operand) {
    return operand.has_name() && operand.binding == Binding::kParameter;
  }
  static bool TakesAddress(const Instruction& instruction) {
    return (instruction.opcode == "mov" || instruction.opcode == "cvta") && instruction.type() &&
           instruction.type()->bits == 64 && instruction.operands.size() == 2 &&
           instruction.operands[1].kind == Kind::kName && IsParameter(instruction.operands[1]);
  }

  // The compiler often reads a struct through a register that only ever holds its address.
  void FindAddressRegisters() {
    std::as_const(entry_).ForEachInstruction([&](const Instruction& instruction) {
      if (instruction.operands.empty() || instruction.operands[0].kind == Kind::kAddress) return;
      std::optional<int64_t> offset;
      if (instruction.opcode == "mov" && TakesAddress(instruction)) {
        offset = OffsetOf(instruction.operands[1]);
      }
      const auto define = [&](const Operand& result) {
        if (!result.has_name() || result.binding != Binding::kLocal) return;
        const auto [entry, is_first] =
            addresses_.try_emplace({result.declaration, result.text}, offset);
        if (!is_first || &result != instruction.operands.data()) entry->second.reset();
      };
      define(instruction.operands[0]);
      for (const Operand& item : instruction.operands[0].items) {
        define(item);
        std::ranges::for_each(item.items, define);
      }
    });
  }

  // Returns where among the arguments an operand points, if that is known.
  std::optional<int64_t> OffsetOf(const Operand& operand) const {
    if (operand.offset < 0 || operand.offset > static_cast<int64_t>(kMaxArgumentBytes))
      return std::nullopt;
    if (IsParameter(operand)) return offsets_[operand.declaration] + operand.offset;
    const auto found = addresses_.find(Register(operand.declaration, operand.text));
    if (operand.binding != Binding::kLocal || found == addresses_.end() || !found->second) {
      return std::nullopt;
    }
    return *found->second + operand.offset;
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
        Emit(load, offset / kWordBytes < words_
                       ? Extract(offset, *load.type(), target.text, variable->type)
                       : absl::Substitute("ld.$0.$1 $2, [weft_arguments+$3];",
                                          destination_.argument_space, load.modifiers.back(),
                                          target.text, offset));
      }
      offset += bits / 8;
    }
    return absl::OkStatus();
  }

  // Returns code that takes a value out of the word that holds it.
  static std::string Extract(int64_t offset, Type type, std::string_view target, Type target_type) {
    const std::string word = absl::StrCat("weft_word", offset / kWordBytes);
    if (type.bits == 64) return absl::Substitute("mov.b64 $0, $1;", target, word);
    const std::string shift = absl::Substitute("{ .reg .b64 weft_bits; shr.b64 weft_bits, $0, $1;",
                                               word, offset % kWordBytes * 8);
    const std::string convert =
        absl::StrCat(type.kind == Type::Kind::kSigned ? "cvt.s" : "cvt.u", type.bits, ".u64 ");
    if (target_type.kind != Type::Kind::kFloat)
      return absl::StrCat(shift, convert, target, ", weft_bits; }");
    return absl::Substitute(
        "$0 .reg .b$1 weft_part; $2 weft_part, weft_bits; mov.b$1 $3, weft_part; }", shift,
        target_type.bits, convert, target);
  }

  // Appends code that runs whenever `original` would have.
  void Emit(const Instruction& original, std::string_view text) {
    for (Statement& statement : ParseStatements(text)) {
      if (auto* instruction = std::get_if<Instruction>(&statement))
        instruction->guard = original.guard;
      body_.push_back(std::move(statement));
    }
  }

  Function& entry_;
  const Destination& destination_;
  std::vector<int64_t> offsets_;  // Of each parameter.
  int64_t words_ = 0;             // Those in registers.
  bool is_overaligned_ = false;
  absl::flat_hash_map<Register, std::optional<int64_t>> addresses_;
  std::vector<Statement> body_;
};

}  // namespace

absl::StatusOr<uint32_t> MoveParameters(Function& entry, const Destination& destination) {
  return ParameterMover(entry, destination).Run();
}

}  // namespace weft::ptx
