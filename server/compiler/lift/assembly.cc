#include "server/compiler/lift/assembly.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "server/compiler/analysis/registers.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/printer.h"
#include "server/compiler/rewrite/snippets.h"

namespace weft::ptx {
namespace {

// It stands for an asm's own % until the text's have been doubled.
constexpr char kMark[] = "\1";

// A value that goes into or out of the asm.
struct Link {
  std::string expression;
  uint32_t bits = 0;
  bool is_read = false;
  bool is_written = false;
};

std::string Spell(std::string code, const std::vector<Link>& links, bool is_volatile,
                  bool uses_memory) {
  std::string before;
  std::string after;
  std::vector<std::string> constraints[2];
  std::vector<std::pair<std::string, std::string>> marks = {{"%", "%%"}};
  for (const bool is_written : {true, false}) {
    for (size_t at = 0; at < links.size(); ++at) {
      const Link& link = links[at];
      if (link.is_written != is_written) continue;
      const std::string mark = absl::StrCat(kMark, at, kMark);
      const std::string number = absl::StrCat("%", marks.size() - 1);
      marks.emplace_back(mark, number);
      const uint32_t bits = link.bits == 1 ? 32 : link.bits;
      absl::SubstituteAndAppend(&before, "$0 t$1 = $2; ", IntegerType(bits), at, link.expression);
      if (is_written) absl::SubstituteAndAppend(&after, " $0 = t$1;", link.expression, at);
      constraints[is_written].push_back(absl::Substitute("\"$0$1\"(t$2)",
                                                         !is_written    ? ""
                                                         : link.is_read ? "+"
                                                                        : "=",
                                                         bits == 16   ? "h"
                                                         : bits == 32 ? "r"
                                                                      : "l",
                                                         at));
      if (link.bits != 1) continue;
      code = absl::Substitute(
          "{ .reg .pred weft_p$0; $1 $2 $3 }", at,
          link.is_read ? absl::Substitute("setp.ne.u32 weft_p$0, $1, 0;", at, mark) : "", code,
          is_written ? absl::Substitute("selp.u32 $1, 1, 0, weft_p$0;", at, mark) : "");
    }
  }
  return absl::Substitute(
      "{ $0asm$1(\"$2\" : $3 : $4$5);$6 }", before, is_volatile ? " volatile" : "",
      absl::CEscape(absl::StrReplaceAll(code, marks)), absl::StrJoin(constraints[1], ", "),
      absl::StrJoin(constraints[0], ", "), uses_memory ? " : \"memory\"" : "", after);
}

}  // namespace

absl::StatusOr<std::string> KeepAsAssembly(std::span<const Statement> statements, size_t begin,
                                           const Function& entry, LiftedNames& names,
                                           absl::FunctionRef<std::string(const Operand&)> symbol,
                                           std::string_view address) {
  const bool is_scope = statements.size() > 1;
  std::vector<Statement> copy(statements.begin(), statements.end());
  DropLineInformation(copy);
  std::vector<Link> links;
  bool is_volatile = false;
  bool uses_memory = false;
  absl::Status status;
  const auto link = [&](Operand& operand, const std::string& expression, uint32_t bits,
                        bool is_written) {
    const size_t at = std::ranges::find(links, expression, &Link::expression) - links.begin();
    if (at == links.size()) links.push_back({expression, bits});
    links[at].is_read |= !is_written || is_scope;
    links[at].is_written |= is_written;
    operand.text = bits == 1 ? absl::StrCat("weft_p", at) : absl::StrCat(kMark, at, kMark);
  };
  for (Statement& statement : copy) {
    auto* instruction = std::get_if<Instruction>(&statement);
    if (instruction == nullptr) continue;
    if (!is_scope) instruction->guard.reset();
    const bool computes = IsPure(*instruction) && !instruction->Has("cc");
    is_volatile |= !computes;
    // Shared memory is only ever touched by asms, which keep their order.
    uses_memory |=
        !computes && !(instruction->Has("shared") && RoleOf(*instruction) == Role::kMemory);
    const std::vector<const Operand*> results = ResultsOf(*instruction);
    instruction->ForEachOperand([&](Operand& operand) {
      const bool is_own = operand.binding == Binding::kLocal && is_scope &&
                          operand.declaration - begin < statements.size();
      if (!operand.has_name() || is_own) return;
      const Variable* variable = entry.VariableOf(operand);
      if (operand.kind == Operand::Kind::kAddress && !address.empty()) {
        operand.offset = 0;
        link(operand, std::string(address), 64, /*is_written=*/false);
      } else if (const uint32_t bits = names.BitsOf(operand); bits != 0) {
        link(operand, names.NameOf(operand), bits, std::ranges::contains(results, &operand));
      } else if (operand.binding == Binding::kModule ||
                 (variable != nullptr && variable->space == "shared")) {
        operand.text = symbol(operand);
      } else if (operand.binding == Binding::kSpecial && operand.text != "%tid" &&
                 operand.text != "%ntid") {
        is_volatile |= operand.text != "_";
      } else {
        status = absl::FailedPreconditionError(absl::StrCat("it uses ", operand.text));
      }
    });
  }
  if (!status.ok()) return status;
  return Spell(Print(copy), links, is_volatile, uses_memory);
}

}  // namespace weft::ptx
