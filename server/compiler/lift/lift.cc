#include "server/compiler/lift/lift.h"

#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "base/status_macros.h"
#include "server/compiler/analysis/control_flow.h"
#include "server/compiler/analysis/provenance.h"
#include "server/compiler/lift/arithmetic.h"
#include "server/compiler/lift/assembly.h"
#include "server/compiler/lift/lockstep.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/printer.h"
#include "server/compiler/rewrite/relocate.h"

namespace weft::ptx {
namespace {

// Longer code takes many seconds to optimise.
constexpr size_t kMaxStatements = 6000;
constexpr uint32_t kMaxUnrolling = 16;
constexpr Type kAddress = {Type::Kind::kUnsigned, 64};

absl::Status Refuse(std::string_view reason) { return absl::FailedPreconditionError(reason); }

bool IsCheck(const Instruction& instruction) {
  return std::ranges::contains(instruction.operands, "weftc_record", &Operand::text);
}

// Refuses threads that may wait for each other through memory, since they might no longer run at
// the same time. It also refuses an access that can't be tied to an array.
absl::Status CheckFunction(const Function& function) {
  const Provenance provenance(function);
  absl::flat_hash_set<RegisterId> read;
  std::vector<RegisterId> answers;  // Of atomics.
  absl::Status status;
  function.ForEachInstruction([&](const Instruction& instruction) {
    if (IsCheck(instruction)) return;
    const std::vector<const Operand*> results = ResultsOf(instruction);
    instruction.ForEachOperand([&](const Operand& operand) {
      const std::optional<RegisterId> id = RegisterIn(function, operand);
      if (operand.text == "%dynamic_smem_size")
        status = Refuse("it asks how much shared memory it has");
      if (id && !std::ranges::contains(results, &operand)) read.insert(*id);
      if (id && &operand == instruction.operands.data() && instruction.opcode == "atom" &&
          MayBeGlobal(instruction))
        answers.push_back(*id);
    });
    constexpr std::string_view kUnfit[] = {"membar", "fence", "brx",    "isspacep",
                                           "sust",   "sured", "discard"};
    const Role role = RoleOf(instruction).value_or(Role::kLaunch);
    if (std::ranges::contains(kUnfit, instruction.opcode) || role == Role::kReadOnlyCache ||
        role == Role::kAsynchronous || role == Role::kResources ||
        (instruction.opcode == "exit" && !function.is_entry))
      status = Refuse(absl::StrCat("it has the instruction ", instruction.opcode));
    const std::optional<GlobalAccess> access = GlobalAccessOf(instruction);
    if (!access) return;
    const Provenance::Origin origin = provenance.Of(instruction.operands[access->address]);
    if (IsOrdered(instruction)) status = Refuse("it has a volatile access");
    if (origin.words.empty() ? origin.may_be_loaded || !origin.may_be_named : origin.may_be_named)
      status = Refuse("it follows a pointer that may not be an argument");
  });
  if (ControlFlow(function).HasLoop() &&
      std::ranges::any_of(answers, [&](const RegisterId& id) { return read.contains(id); }))
    return Refuse("it may wait for an atomic");
  return status;
}

class Lifter {
 public:
  Lifter(const Closure& kernel, const LiftRequest& request)
      : kernel_(kernel),
        entry_(*kernel.entry),
        request_(request),
        prefix_(request.prefix),
        provenance_(entry_),
        arguments_(entry_),
        known_(FindKnown(entry_, ControlFlow(entry_), request)),
        names_(entry_) {}

  absl::StatusOr<Lifted> Run(const Relocated& relocated) && {
    for (const Definition& need : relocated.needs) lifted_.declarations += Print(need);
    for (const Definition& external : relocated.externals)
      lifted_.externals.push_back(Print(external));
    size_t together = request_.items == 1 ? 0 : StatementsInLockstep(entry_, known_, request_);
    for (size_t at = 0; at < entry_.body.size(); ++at) {
      if (at < together && EndOfWholeScope(at) >= together) together = at;
      const auto* variable = std::get_if<Variable>(&entry_.body[at]);
      if (variable == nullptr || variable->space != "shared") continue;
      Variable moved = *variable;
      moved.name = absl::StrCat(prefix_, at);
      lifted_.declarations += Print(Definition(std::move(moved)));
    }
    WEFT_RETURN_IF_ERROR(LiftPart(0, together, 0, request_.items));
    for (uint32_t item = 0; item < request_.items; ++item) {
      part_ = absl::StrCat("item", item);
      WEFT_RETURN_IF_ERROR(LiftPart(together, entry_.body.size(), item, item + 1));
      absl::StrAppend(&code_, part_, "_end:;\n");
    }
    std::string types = "typename = void";
    std::string parameters;
    for (const uint32_t word : request_.pointers) {
      absl::StrAppend(&types, ", typename P", word);
      absl::SubstituteAndAppend(&parameters, ", const P$0& p$0", word);
    }
    lifted_.function = absl::Substitute(
        "template <$0>\nWEFT_INLINE void $1(const weft::Place* places, const weft::Word* words$2) "
        "{\n$3$4all_end:;\n}\n",
        types, request_.name, parameters, names_.Declarations(), code_);
    return std::move(lifted_);
  }

 private:
  // The items from `first` to `last` run these statements in lockstep.
  absl::Status LiftPart(size_t begin, size_t end, uint32_t first, uint32_t last) {
    for (size_t at = begin; at < end; at = EndOfWholeScope(at) + 1) {
      const auto* instruction = std::get_if<Instruction>(&entry_.body[at]);
      const bool is_control = std::holds_alternative<Label>(entry_.body[at]) ||
                              (instruction != nullptr && (RoleOf(*instruction) == Role::kBranch ||
                                                          RoleOf(*instruction) == Role::kEnd));
      for (item_ = first; known_[at].may_run && item_ < (is_control ? first + 1 : last); ++item_) {
        names_.SetItem(item_);
        const size_t scope_end = EndOfWholeScope(at);
        WEFT_ASSIGN_OR_RETURN(const std::string text, is_control ? LiftControl(at, last - first)
                                                      : scope_end > at ? Keep(at, scope_end)
                                                                       : LiftStatement(at));
        if (!text.empty()) absl::StrAppend(&code_, text, "\n");
      }
    }
    return absl::OkStatus();
  }

  // If a scope starts here that C++ can't take apart, as a call's, returns where it ends.
  size_t EndOfWholeScope(size_t begin) const {
    if (!std::holds_alternative<OpenScope>(entry_.body[begin])) return begin;
    bool is_whole = false;
    size_t at = begin + 1;
    for (int depth = 1; at < entry_.body.size(); ++at) {
      const Statement& statement = entry_.body[at];
      const auto* variable = std::get_if<Variable>(&statement);
      const auto* instruction = std::get_if<Instruction>(&statement);
      is_whole |= variable != nullptr && depth == 1 && !LiftedNames::IsLiftable(*variable);
      if (instruction != nullptr &&
          (GlobalAccessOf(*instruction) || RoleOf(*instruction) == Role::kEnd ||
           RoleOf(*instruction) == Role::kBranch))
        return begin;
      depth += std::holds_alternative<OpenScope>(statement) ? 1 : 0;
      if (std::holds_alternative<CloseScope>(statement) && --depth == 0) break;
    }
    return is_whole && at < entry_.body.size() ? at : begin;
  }

  std::string SymbolOf(const Operand& operand) const {
    if (operand.binding != Binding::kModule) return absl::StrCat(prefix_, operand.declaration);
    const bool is_external = std::ranges::any_of(kernel_.needs, [&](const Definition* need) {
      const auto* function = std::get_if<Function>(need);
      return function != nullptr && function->name == operand.text &&
             function->linkage == ".extern";
    });
    return is_external ? operand.text : prefix_ + operand.text;
  }

  absl::StatusOr<std::string> Keep(size_t first, size_t last, std::string_view address = "") {
    return KeepAsAssembly(
        std::span(entry_.body).subspan(first, last - first + 1), first, entry_, names_,
        [&](const Operand& operand) { return SymbolOf(operand); }, address);
  }

  // If the statement is the label of an innermost loop, returns the one jump back to it.
  std::optional<size_t> EndOfLoop(size_t label) const {
    for (size_t at = label + 1; at < entry_.body.size(); ++at) {
      const auto* jump = std::get_if<Instruction>(&entry_.body[at]);
      if (jump == nullptr || jump->opcode != "bra" || jump->operands[0].declaration > at ||
          IsNeverTaken(entry_, known_, at))
        continue;
      return jump->operands[0].declaration == label ? std::optional(at) : std::nullopt;
    }
    return std::nullopt;
  }

  absl::StatusOr<std::string> GuardOf(const Instruction& instruction) {
    const std::optional<std::string> guard =
        instruction.guard ? names_.Read(*instruction.guard, {Type::Kind::kPredicate, 1}) : "true";
    return guard ? absl::StatusOr<std::string>(*guard)
                 : Refuse("it has a guard that is no register");
  }

  // Takes a label, a jump or a return.
  absl::StatusOr<std::string> LiftControl(size_t at, uint32_t items) {
    const auto* jump = std::get_if<Instruction>(&entry_.body[at]);
    if (jump == nullptr) {
      const std::string label = absl::StrCat(part_, "_", at, ":;");
      const std::optional<size_t> end =
          request_.unrolled_instructions == 0 || loop_end_ ? std::nullopt : EndOfLoop(at);
      if (!end) return label;
      loop_end_ = end;
      const size_t passes = request_.unrolled_instructions / ((*end - at) * items);
      return absl::Substitute("$0\n#pragma unroll $1\ndo {", label,
                              std::bit_floor(std::clamp<size_t>(passes, 1, kMaxUnrolling)));
    }
    if (IsNeverTaken(entry_, known_, at)) return "";
    WEFT_ASSIGN_OR_RETURN(const std::string guard, GuardOf(*jump));
    if (at == loop_end_) {
      loop_end_.reset();
      return absl::StrCat("} while (", guard, ");");
    }
    if (RoleOf(*jump) == Role::kEnd) return absl::Substitute("if ($0) goto $1_end;", guard, part_);
    const size_t target = jump->operands[0].declaration;
    return known_[target].may_run ? absl::Substitute("if ($0) goto $1_$2;", guard, part_, target)
                                  : "";
  }

  absl::StatusOr<std::string> LiftStatement(size_t at) {
    const auto* instruction = std::get_if<Instruction>(&entry_.body[at]);
    if (instruction == nullptr) return "";
    WEFT_ASSIGN_OR_RETURN(const std::string guard, GuardOf(*instruction));
    WEFT_ASSIGN_OR_RETURN(const std::string text, LiftInstruction(at, *instruction));
    return instruction->guard ? absl::Substitute("if ($0) { $1 }", guard, text) : text;
  }

  // A 64-bit expression. The items' differ only by a constant where they can, since the optimiser
  // then sees that their addresses are apart.
  std::string ValueOf(LinearForm form) const {
    constexpr size_t kCoordinates = 3;
    constexpr size_t kOfThePlace = 6;
    form = form + (form * (int64_t{item_} * request_.item_stride)).steps[request_.item_dimension];
    std::string text = "(";
    for (size_t at = 0; at < form.steps.size(); ++at) {
      if (form.steps[at] == 0) continue;
      absl::SubstituteAndAppend(
          &text, "$0ULL * $1 + ", static_cast<uint64_t>(form.steps[at]),
          at < kOfThePlace
              ? absl::Substitute("places[$0].variables[$1]", at < kCoordinates ? 0 : item_, at)
              : absl::Substitute("words[$0]", request_.changing_words[at - kOfThePlace]));
    }
    return absl::StrCat(text, static_cast<uint64_t>(form.constant), "ULL)");
  }

  absl::StatusOr<std::string> LiftInstruction(size_t at, const Instruction& instruction) {
    const std::vector<const Operand*> results = ResultsOf(instruction);
    if (known_[at].result && results.size() == 1 && IsPure(instruction) && !instruction.Has("cc")) {
      const uint32_t bits = names_.BitsOf(*results[0]);
      const std::string value = ValueOf(*known_[at].result) + (bits == 1 ? " & 1" : "");
      if (bits != 0)
        return names_.Write(*results[0], value, {Type::Kind::kBits, bits}).value_or("");
    }
    if (arguments_.OnlyServesLoads(instruction) || instruction.opcode.starts_with("prefetch") ||
        instruction.opcode == "applypriority")
      return "";
    if (const auto source = arguments_.SourceOf(instruction))
      return LoadArguments(instruction, source->at);
    if (const std::optional<GlobalAccess> access = GlobalAccessOf(instruction))
      return LiftAccess(at, instruction, *access);
    if (std::optional<std::string> text = LiftArithmetic(instruction, names_))
      return *std::move(text);
    return Keep(at, at);
  }

  static std::span<const Operand> ItemsOf(const Operand& operand) {
    return operand.kind == Operand::Kind::kVector ? std::span(operand.items)
                                                  : std::span(&operand, 1);
  }

  absl::StatusOr<std::string> LoadArguments(const Instruction& load, uint64_t byte) {
    const Type type = load.type().value_or(Type());
    const uint64_t last_word =
        ArgumentOffset(entry_, entry_.parameters.size()) / kArgumentAlignment - 1;
    std::string text;
    for (const Operand& target : ItemsOf(load.operands[0])) {
      const uint64_t word = byte / kArgumentAlignment;
      const std::string whole =
          word < request_.words
              ? absl::Substitute("(words[$0] >> $1)", word, byte % kArgumentAlignment * 8)
              : absl::Substitute("(words[$0] + places[$1].coordinates[$2])",
                                 2 * (word - request_.words), item_, last_word - word);
      const auto write = names_.Write(target, Resized(whole, 64, type.bits, false), type);
      if (!write || (word >= request_.words && byte % kArgumentAlignment != 0))
        return Refuse("it loads an argument in an unknown way");
      text += *write;
      byte += type.bits / 8;
    }
    return text;
  }

  // Returns the statement for one accessor, which it calls `accessor`.
  absl::StatusOr<std::string> AccessThrough(size_t at, const Instruction& instruction,
                                            const GlobalAccess& access,
                                            const std::string& address) {
    if (access.loads && access.stores) {
      return Keep(
          at, at,
          absl::StrCat(instruction.Has("global") ? "__cvta_generic_to_global" : "weft::Word",
                       "(accessor.At(", address, "))"));
    }
    const Type type = instruction.type().value_or(Type());
    const std::span<const Operand> items = ItemsOf(instruction.operands[1 - access.address]);
    if (type.bits > 64 || access.bytes > 16) return Refuse("it has a very wide access");
    const std::string all =
        absl::Substitute("weft::Items<$0, $1>", IntegerType(type.bits), items.size());
    std::string text;
    for (size_t item = 0; item < items.size(); ++item) {
      const std::optional<std::string> part =
          access.loads ? names_.Write(items[item], absl::StrCat("items.at[", item, "]"), type)
                       : names_.Read(items[item], type);
      if (!part) return Refuse("it has an access of an unknown form");
      absl::StrAppend(&text, *part, access.loads ? "" : ",");
    }
    return access.loads ? absl::Substitute("const auto items = accessor.template Load<$0>($1); $2",
                                           all, address, text)
                        : absl::Substitute("accessor.Store($1, $0{{$2}});", all, address, text);
  }

  absl::StatusOr<std::string> LiftAccess(size_t at, const Instruction& instruction,
                                         const GlobalAccess& access) {
    const Operand& operand = instruction.operands[access.address];
    const Provenance::Words words = provenance_.Of(operand).words;
    if (words.empty() || IsCheck(instruction)) return Keep(at, at);
    std::optional<std::string> address = names_.Read(operand, kAddress);
    if (!address) return Refuse("it has an address of an unknown form");
    const std::optional<LinearForm>& form = known_[at].address;
    if (form) address = ValueOf(*form);
    if (form && request_.items == 1) {
      LinearForm rest = *form;
      std::fill_n(rest.steps.begin(), 3, 0);
      address = absl::Substitute("weft::Address($0, $1, $2U, $3U, $4U, $5)", *address,
                                 ValueOf(rest), static_cast<uint32_t>(form->steps[0]),
                                 static_cast<uint32_t>(form->steps[1]),
                                 static_cast<uint32_t>(form->steps[2]), rest.is_constant());
    }
    WEFT_ASSIGN_OR_RETURN(const std::string through,
                          AccessThrough(at, instruction, access, *address));
    std::vector<uint32_t> pointers;
    std::ranges::set_intersection(words, request_.pointers, std::back_inserter(pointers));
    // An operand with no elements has no array, and the checks keep every thread from here.
    if (pointers.empty()) return "__trap();";
    std::string text;
    for (const uint32_t word : pointers) {
      const bool is_last = word == pointers.back();
      absl::SubstituteAndAppend(
          &text, "$0{ const auto& accessor = p$1; $2 }$3",
          is_last ? "" : absl::Substitute("if (p$0.Has($1)) ", word, *address), word, through,
          is_last ? "" : " else ");
    }
    return text;
  }

  const Closure& kernel_;
  const Function& entry_;
  const LiftRequest& request_;
  const std::string prefix_;
  const Provenance provenance_;
  const ArgumentLoads arguments_;
  const std::vector<Known> known_;
  LiftedNames names_;
  std::string part_ = "all";  // The labels' prefix.
  uint32_t item_ = 0;
  Lifted lifted_;
  std::string code_;
  std::optional<size_t> loop_end_;
};

}  // namespace

absl::StatusOr<Lifted> Lift(const Closure& kernel, const LiftRequest& request) {
  if (kernel.entry->body.size() > kMaxStatements) return Refuse("it is too long");
  absl::Status status;
  kernel.ForEachFunction([&](const Function& function) { status.Update(CheckFunction(function)); });
  WEFT_RETURN_IF_ERROR(status);
  WEFT_ASSIGN_OR_RETURN(
      const Relocated relocated,
      Relocate(kernel, {request.prefix, "global", 0, /*has_changing_constants=*/true}));
  if (relocated.shares_its_place) return Refuse("a function reads %ctaid");
  return Lifter(kernel, request).Run(relocated);
}

}  // namespace weft::ptx
