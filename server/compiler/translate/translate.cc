#include "server/compiler/translate/translate.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "base/status_macros.h"
#include "server/compiler/analysis/launch_bounds.h"
#include "server/compiler/analysis/registers.h"
#include "server/compiler/translate/instructions.h"

namespace weft::ptx {
namespace {

// All but the exports is in an unnamed namespace, so that the optimiser sees every use.
constexpr std::string_view kStart = R"(#include "server/compiler/prelude/translated/memory.h"
#define WEFT_EXPORT(...) } extern "C" { __attribute__((visibility("default"))) __VA_ARGS__; } namespace {
using namespace weft::cpu;
namespace {
)";

std::string WriteInstruction(const Instruction& instruction, Operands& operands) {
  operands.MoveTo(instruction);
  for (const auto writer : {WriteArithmetic, WriteMove, WriteComparison, WriteMemoryAccess,
                            WriteSynchronisation, WriteJump}) {
    const Statements text = writer(instruction, operands);
    if (!text) continue;
    if (!instruction.guard) return *text;
    return absl::Substitute("if ($0) { $1}", operands.Read(*instruction.guard, kPredicate), *text);
  }
  return operands.Refuse();
}

absl::StatusOr<std::string> WriteFunction(const Function& function, Symbols& symbols) {
  Operands operands(function, symbols);
  std::string body;
  for (size_t at = 0; at < function.body.size(); ++at) {
    const Statement& statement = function.body[at];
    if (const auto* instruction = std::get_if<Instruction>(&statement)) {
      absl::StrAppend(&body, WriteInstruction(*instruction, operands), "\n");
      WEFT_RETURN_IF_ERROR(operands.status());
    } else if (std::holds_alternative<Label>(statement)) {
      absl::StrAppend(&body, LabelAt(at), ":;\n");
    } else if (const auto* directive = std::get_if<Directive>(&statement);
               directive != nullptr && directive->name.empty() &&
               !directive->text.starts_with(".call")) {
      return absl::InvalidArgumentError("the statement " + directive->text.substr(0, 80));
    }
  }
  return absl::StrCat(function.is_entry ? "WEFT_INLINE void " : "void ", symbols.NameOf(function),
                      function.is_entry ? "(Thread& thread, const char* arguments)"
                                        : "(Thread& thread, char* const* parameters)",
                      " {\nbool carry = false;\n", operands.Declarations(), body, "}\n");
}

std::string ArgumentProblem(const Function& entry, const CpuRequest::Kernel& kernel) {
  if (!kernel.parameter_bytes) return "";
  const std::vector<uint32_t>& given = *kernel.parameter_bytes;
  if (entry.parameters.size() != given.size()) {
    return absl::StrCat("kernel \"", kernel.name, "\" takes ", entry.parameters.size(),
                        " arguments, but is given ", given.size());
  }
  for (size_t at = 0; at < given.size(); ++at) {
    if (entry.parameters[at].bytes() == given[at]) continue;
    return absl::StrCat("argument ", at + 1, " of kernel \"", kernel.name, "\" has ",
                        entry.parameters[at].bytes(), " bytes, but is given ", given[at]);
  }
  return "";
}

class Translator {
 public:
  explicit Translator(const Module& module) : symbols_(module) {}

  // Returns what is wrong, if anything.
  std::string Add(const CpuRequest::Kernel& kernel) {
    const Function* entry = symbols_.FindEntry(kernel.entry);
    if (entry == nullptr) return absl::StrCat("there is no kernel \"", kernel.name, "\"");
    if (std::string problem = ArgumentProblem(*entry, kernel); !problem.empty()) return problem;
    const absl::Status status = Translate(*entry, kernel);
    if (status.ok()) return "";
    return absl::StrCat("the CPU can't run ", status.message(), ", which \"", kernel.name,
                        "\" needs");
  }

  std::string Finish() const {
    return absl::StrCat(kStart, symbols_.Declarations(), functions_, exports_, "}\n");
  }

 private:
  absl::Status Translate(const Function& entry, const CpuRequest::Kernel& kernel) {
    if (entry.Find("explicitcluster") != nullptr || entry.Find("reqnctapercluster") != nullptr) {
      return absl::InvalidArgumentError("clusters");
    }
    for (const auto& [variable, exported] : kernel.variables) {
      WEFT_ASSIGN_OR_RETURN(const Symbol symbol, symbols_.Use(variable));
      if (symbol.is_shared) return absl::InvalidArgumentError("a symbol in shared memory");
      absl::SubstituteAndAppend(&exports_, "WEFT_EXPORT(void* $0 = (void*)$1)\n", exported,
                                symbol.address);
    }
    if (entries_.insert(&entry).second) {
      WEFT_ASSIGN_OR_RETURN(const std::string text, WriteFunction(entry, symbols_));
      functions_ += text;
    }
    while (const Function* function = symbols_.TakeFunction()) {
      WEFT_ASSIGN_OR_RETURN(const std::string text, WriteFunction(*function, symbols_));
      functions_ += text;
    }
    const Dim3 required = RequiredBlockOf(entry).value_or(Dim3{0, 0, 0});
    absl::SubstituteAndAppend(
        &exports_, "WEFT_EXPORT(Entry $0 = {$1, $2, $3, {$4, $5, $6}, 0})\n", kernel.exported,
        absl::StrCat(kernel.loop_pieces != 0 ? "RunLoop<" : "RunBlocks<", symbols_.NameOf(entry),
                     ", ", ArgumentOffset(entry, entry.parameters.size()), ">"),
        kernel.loop_pieces, MaxThreadsOf(entry), required.x, required.y, required.z);
    return absl::OkStatus();
  }

  Symbols symbols_;
  absl::flat_hash_set<const Function*> entries_;
  std::string functions_;
  std::string exports_;
};

}  // namespace

std::expected<std::string, CpuRefusal> TranslateToCpp(const Module& module,
                                                      const CpuRequest& request) {
  const Directive* address_size = module.Find("address_size");
  if (address_size == nullptr || address_size->arguments[0] != "64") {
    return std::unexpected(CpuRefusal{0, "the CPU can't run PTX whose addresses have 32 bits"});
  }
  Translator translator(module);
  for (uint32_t at = 0; at < request.kernels.size(); ++at) {
    std::string problem = translator.Add(request.kernels[at]);
    if (!problem.empty()) return std::unexpected(CpuRefusal{at, std::move(problem)});
  }
  return translator.Finish();
}

}  // namespace weft::ptx
