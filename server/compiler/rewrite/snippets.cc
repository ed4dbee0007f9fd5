#include "server/compiler/rewrite/snippets.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "server/compiler/ptx/parser.h"

namespace weft::ptx {

void AppendCode(std::string_view text, std::vector<Statement>& body,
                const std::optional<Operand>& guard) {
  for (Statement& statement : ParseStatements(text)) {
    if (auto* instruction = std::get_if<Instruction>(&statement);
        instruction && !instruction->guard)
      instruction->guard = guard;
    body.push_back(std::move(statement));
  }
}

std::string TakeFromWord(std::string_view word, int64_t offset, Type type, std::string_view target,
                         Type target_type) {
  if (type.bits == 64) return absl::Substitute("mov.b64 $0, $1;", target, word);
  const std::string shift =
      absl::Substitute("{ .reg .b64 weftc_bits; shr.b64 weftc_bits, $0, $1;", word, offset * 8);
  const std::string convert =
      absl::StrCat(type.kind == Type::Kind::kSigned ? "cvt.s" : "cvt.u", type.bits, ".u64 ");
  if (target_type.kind != Type::Kind::kFloat)
    return absl::StrCat(shift, convert, target, ", weftc_bits; }");
  return absl::Substitute(
      "$0 .reg .b$1 weftc_part; $2 weftc_part, weftc_bits; mov.b$1 $3, weftc_part; }", shift,
      target_type.bits, convert, target);
}

std::string TakeAddress(const Operand& address, std::string_view target) {
  return absl::Substitute("add.s64 $0, $1, $2;", target, address.text, address.offset);
}

void DropLineInformation(std::vector<Statement>& body) {
  std::erase_if(body, [](const Statement& statement) {
    const auto* directive = std::get_if<Directive>(&statement);
    return directive != nullptr && directive->name == "loc";
  });
}

}  // namespace weft::ptx
