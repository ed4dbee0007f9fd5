#include "server/compiler/rewrite/checks.h"

#include <algorithm>

#include "absl/container/btree_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "core/graph/checks.h"
#include "server/compiler/analysis/provenance.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/parser.h"
#include "server/compiler/ptx/printer.h"
#include "server/compiler/rewrite/failure.h"
#include "server/compiler/rewrite/snippets.h"

namespace weft::ptx {
namespace {

using Numbers = absl::btree_set<uint32_t>;  // Of pointers.

// What all the functions of one kernel share.
struct Context {
  const Closure& original;
  std::span<const Pointer> pointers;
  bool module_allocates = false;
  Numbers escaping;
  std::string prefix;
  absl::btree_set<std::string> copied;  // The functions that get a table of the operands.

  Numbers PointersIn(const Provenance::Words& words) const {
    Numbers numbers;
    for (const uint32_t word : words) {
      const auto found =
          std::ranges::lower_bound(pointers, word * kArgumentAlignment, {}, &Pointer::at);
      if (found != pointers.end() && found->at == word * kArgumentAlignment)
        numbers.insert(found - pointers.begin());
    }
    return numbers;
  }
  bool AnyIsChecked(const Numbers& numbers) const {
    return std::ranges::any_of(numbers,
                               [&](uint32_t number) { return pointers[number].is_checked; });
  }
};

Variable ParseVariable(std::string_view text) {
  return std::get<Variable>(ParseStatements(text)[0]);
}

class FunctionChecker {
 public:
  FunctionChecker(Function& function, const Context& context)
      : function_(function), context_(context), provenance_(function) {}

  void Run() && {
    for (const Statement& statement : function_.body) {
      const auto* instruction = std::get_if<Instruction>(&statement);
      if (instruction == nullptr || !(Check(*instruction) || PassTable(*instruction)))
        body_.push_back(statement);
    }
    if (!context_.copied.empty()) used_.insert(context_.escaping.begin(), context_.escaping.end());
    std::vector<Statement> body;
    AppendCode(Prologue(), body);
    std::ranges::move(body_, std::back_inserter(body));
    function_.body = std::move(body);
    ReportFailures(function_);
  }

 private:
  // An offset is good if it is below the register of this name.
  std::string Limit(uint32_t number, const GlobalAccess& access) {
    used_.insert(number);
    limits_.insert({number, access.bytes, access.stores});
    return absl::StrCat("weftc_limit", number, "_", access.bytes, access.stores ? "s" : "l");
  }

  std::string LoadOfArgument(uint32_t at) const {
    size_t parameter = 0;
    while (parameter + 1 < function_.parameters.size() &&
           ArgumentOffset(function_, parameter + 1) <= at)
      ++parameter;
    return absl::StrCat("[", function_.parameters[parameter].name, "+",
                        at - ArgumentOffset(function_, parameter), "]");
  }

  // The table has the record's address, the task, and then each pointer and its size.
  std::string Prologue() const {
    std::string code = ".reg .pred weftc_good; .reg .b64 weftc_address, weftc_offset, weftc_table;";
    std::string table;
    const auto define = [&](std::string_view name, std::string_view argument, uint32_t word) {
      code += function_.is_entry ? absl::Substitute("ld.param.u64 $0, $1;", name, argument)
                                 : absl::Substitute("ld.u64 $0, [weftc_table+$1];", name, 8 * word);
      absl::SubstituteAndAppend(&table, "st.u64 [weftc_table+$0], $1;", 8 * word, name);
    };
    const auto among_checks = [](uint32_t word) {
      return absl::StrCat("[weftc_checks+", 8 * word, "]");
    };
    if (!function_.is_entry) code += "ld.param.u64 weftc_table, [weftc_checks];";
    define("weftc_record", among_checks(0), 0);
    define("weftc_task", among_checks(1), 1);
    for (const uint32_t number : used_) {
      absl::SubstituteAndAppend(&code, ".reg .b64 weftc_base$0, weftc_size$0;", number);
      define(absl::StrCat("weftc_base", number),
             function_.is_entry ? LoadOfArgument(context_.pointers[number].at) : "",
             kWordsBeforeSizes + 2 * number);
      if (function_.is_entry && context_.pointers[number].has_offset) {
        const auto earlier =
            std::ranges::count_if(context_.pointers.first(number), &Pointer::has_offset);
        absl::SubstituteAndAppend(
            &code,
            "ld.param.u64 weftc_offset, $0; sub.s64 weftc_base$1, weftc_base$1, weftc_offset;",
            among_checks(kWordsBeforeSizes + context_.pointers.size() + earlier), number);
      }
      define(absl::StrCat("weftc_size", number), among_checks(kWordsBeforeSizes + number),
             kWordsBeforeSizes + 2 * number + 1);
    }
    for (const auto& [number, bytes, stores] : limits_) {
      // The size of an operand that is only read is negative.
      absl::SubstituteAndAppend(
          &code, ".reg .b64 $0; $1 $0, weftc_size$2, $3; sub.s64 $0, $0, $4; max.s64 $0, $0, 0;",
          absl::StrCat("weftc_limit", number, "_", bytes, stores ? "s" : "l"),
          stores ? "max.s64" : "and.b64", number, stores ? 0 : kReadOnlyOperand - 1, bytes - 1);
    }
    if (!function_.is_entry || context_.copied.empty()) return code;
    return absl::Substitute(
        "$0 .local .align 8 .b8 weftc_room[$1]; mov.u64 weftc_table, weftc_room; cvta.local.u64 "
        "weftc_table, weftc_table; $2",
        code, 8 * (kWordsBeforeSizes + 2 * context_.pointers.size()), table);
  }

  // Returns code that also accepts an address in a variable.
  std::string AcceptVariables(const Instruction& instruction) const {
    std::string code;
    if (!instruction.Has("global"))
      code =
          "isspacep.global weftc_test, weftc_address; not.pred weftc_test, weftc_test; or.pred "
          "weftc_good, weftc_good, weftc_test;";
    for (const Definition* need : context_.original.needs) {
      const auto* variable = std::get_if<Variable>(need);
      if (variable == nullptr || variable->space == "shared") continue;
      absl::SubstituteAndAppend(&code, R"(
          mov.u64 weftc_word, $0; cvta.$1.u64 weftc_word, weftc_word; sub.s64 weftc_word, weftc_address, weftc_word;
          setp.lt.or.u64 weftc_good, weftc_word, $2, weftc_good;)",
                                variable->name, variable->space, variable->bytes());
    }
    return code;
  }

  // Returns code that blames the operand that the address is nearest to.
  static std::string BlameNearest(const Numbers& candidates, FailedCheck::Kind kind) {
    std::string code =
        "{ .reg .b64 weftc_least, weftc_far, weftc_own; .reg .b32 weftc_whose; @!weftc_bad bra "
        "weftc_blamed;"
        "mov.b64 weftc_least, -1; mov.b32 weftc_whose, 0;";
    for (const uint32_t number : candidates) {
      absl::SubstituteAndAppend(&code, R"(
          sub.s64 weftc_own, weftc_address, weftc_base$0;
          and.b64 weftc_far, weftc_size$0, $2; sub.s64 weftc_far, weftc_own, weftc_far;
          neg.s64 weftc_word, weftc_own; max.s64 weftc_far, weftc_far, weftc_word; max.s64 weftc_far, weftc_far, 0;
          setp.lt.u64 weftc_test, weftc_far, weftc_least;
          @weftc_test mov.b64 weftc_least, weftc_far; @weftc_test mov.b64 weftc_offset, weftc_own; @weftc_test mov.b32 weftc_whose, $1;)",
                                number, FailedCheck::Site(number, kind), kReadOnlyOperand - 1);
    }
    return absl::StrCat(code, NoteFailure("weftc_whose", "weftc_offset"), "weftc_blamed: }");
  }

  // Returns whether it has added the instruction.
  bool Check(const Instruction& instruction) {
    std::optional<GlobalAccess> access = GlobalAccessOf(instruction);
    if (!access || !RegisterIn(function_, instruction.operands[access->address])) return false;
    const Operand& address = instruction.operands[access->address];
    const Provenance::Origin origin = provenance_.Of(address);
    Numbers candidates = context_.PointersIn(origin.words);
    if (origin.may_be_loaded) candidates.insert(context_.escaping.begin(), context_.escaping.end());
    // Memory from malloc can't be told from any other.
    if (!context_.AnyIsChecked(candidates) || (origin.may_be_loaded && context_.module_allocates))
      return false;
    // Code swaps a small element together with the rest of its word, and a buffer has room for
    // that.
    if (instruction.Has("cas") && access->bytes == 4) access->bytes = 1;

    std::string code = TakeAddress(address, "weftc_address");
    for (const uint32_t number : candidates) {
      absl::SubstituteAndAppend(&code, "sub.s64 weftc_offset, weftc_address, weftc_base$0;",
                                number);
      absl::SubstituteAndAppend(&code,
                                number == *candidates.begin()
                                    ? "setp.lt.u64 weftc_good, weftc_offset, $0;"
                                    : "setp.lt.or.u64 weftc_good, weftc_offset, $0, weftc_good;",
                                Limit(number, *access));
    }
    if (origin.may_be_loaded || origin.may_be_named) code += AcceptVariables(instruction);
    code += "not.pred weftc_bad, weftc_good;";
    if (const std::optional<Operand>& guard = instruction.guard) {
      absl::SubstituteAndAppend(&code,
                                "$0.pred weftc_test, $1; and.pred weftc_bad, weftc_bad, "
                                "weftc_test; and.pred weftc_good, weftc_good, weftc_test;",
                                guard->is_negated ? "not" : "mov", guard->text);
    }
    const auto kind = access->stores ? FailedCheck::Kind::kStore : FailedCheck::Kind::kLoad;
    code += candidates.size() == 1
                ? NoteFailure(absl::StrCat(FailedCheck::Site(*candidates.begin(), kind)),
                              "weftc_offset")
                : BlameNearest(candidates, kind);
    for (const Operand* result : ResultsOf(instruction)) {
      const Variable* variable = function_.VariableOf(*result);
      if (variable != nullptr && variable->vector_length == 1 && variable->type.bits >= 16 &&
          variable->type.bits <= 64)
        absl::SubstituteAndAppend(&code, "@weftc_bad mov.b$0 $1, 0;", variable->type.bits,
                                  result->text);
    }
    AppendCode(code, body_);
    std::get<Instruction>(body_.emplace_back(instruction)).guard = {.text = "weftc_good"};
    return true;
  }

  bool PassTable(Instruction call) {
    if (call.opcode != "call") return false;
    const auto callee = std::ranges::find(call.operands, Operand::Kind::kName, &Operand::kind);
    if (callee == call.operands.end() || !context_.copied.contains(callee->text)) return false;
    callee->text.insert(0, context_.prefix);
    if (callee + 1 == call.operands.end()) call.operands.push_back({Operand::Kind::kList});
    call.operands.back().items.push_back({.text = "weftc_passed"});
    body_.emplace_back(OpenScope{});
    AppendCode(".param .b64 weftc_passed; st.param.b64 [weftc_passed], weftc_table;", body_);
    body_.emplace_back(std::move(call));
    body_.emplace_back(CloseScope{});
    return true;
  }

  Function& function_;
  const Context& context_;
  const Provenance provenance_;
  std::vector<Statement> body_;
  Numbers used_;
  absl::btree_set<std::tuple<uint32_t, uint32_t, bool>> limits_;
};

}  // namespace

std::vector<Function> AddChecks(Function& entry, const Closure& original,
                                std::span<const Pointer> pointers, bool module_allocates) {
  Context context = {original, pointers, module_allocates};
  context.prefix = entry.name + "_";
  const Provenance provenance(entry);
  std::as_const(entry).ForEachInstruction([&](const Instruction& instruction) {
    context.escaping.merge(context.PointersIn(provenance.EscapesIn(instruction)));
  });
  if (context.AnyIsChecked(context.escaping)) {
    original.ForEachFunction([&](const Function& function) {
      if (!function.is_entry) context.copied.insert(function.name);
    });
  }
  FunctionChecker(entry, context).Run();
  entry.parameters.push_back(ParseVariable(
      absl::StrCat(".param .align 8 .b8 weftc_checks[", 8 * WordsOfChecks(pointers), "];")));

  std::vector<Function> copies;
  for (const Definition* need : original.needs) {
    const auto* function = std::get_if<Function>(need);
    if (function == nullptr || !context.copied.contains(function->name)) continue;
    Function& copy = copies.emplace_back(*function);
    if (copy.has_body) FunctionChecker(copy, context).Run();
    copy.name.insert(0, context.prefix);
    copy.parameters.push_back(ParseVariable(".param .b64 weftc_checks;"));
  }
  return copies;
}

}  // namespace weft::ptx
