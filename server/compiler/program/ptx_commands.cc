#include "server/compiler/program/ptx_commands.h"

#include <algorithm>
#include <iostream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "server/compiler/analysis/call_graph.h"
#include "server/compiler/analysis/launch_bounds.h"
#include "server/compiler/analysis/registers.h"
#include "server/compiler/analysis/summarise.h"
#include "server/compiler/emit/inline_ptx.h"
#include "server/compiler/files.h"
#include "server/compiler/lift/lift.h"
#include "server/compiler/program/nvrtc.h"
#include "server/compiler/ptx/parser.h"
#include "server/compiler/ptx/printer.h"
#include "server/compiler/rewrite/batch.h"
#include "server/compiler/rewrite/instrument.h"
#include "server/compiler/rewrite/pin.h"
#include "server/compiler/rewrite/read_only.h"
#include "server/compiler/rewrite/relocate.h"
#include "server/compiler/rewrite/snippets.h"
#include "server/compiler/rewrite/stage.h"
#include "server/compiler/translate/translate.h"
#include "server/protocol/compiler_messages.h"
#include "server/protocol/toolchain.h"
#include "server/sandbox/enter.h"

namespace weft {
namespace {

// Code for earlier GPUs may count on a warp's threads moving in lockstep. The driver arranges that,
// but wouldn't for a copy that was assembled for a later one.
constexpr int kFirstWithIndependentThreads = 70;

struct Target {
  int architecture = 0;
  std::string suffix;  // "a" for sm_90a.
};

// Has no architecture unless the module's pointers have 64 bits.
Target TargetOf(const ptx::Module& module) {
  const ptx::Directive* target = module.Find("target");
  const ptx::Directive* address_size = module.Find("address_size");
  if (target == nullptr || address_size == nullptr || address_size->arguments[0] != "64") return {};
  const std::string_view name = absl::StripPrefix(target->arguments[0], "sm_");
  const size_t digits = std::ranges::find_if_not(name, absl::ascii_isdigit) - name.begin();
  Target result = {.suffix = std::string(name.substr(digits))};
  return absl::SimpleAtoi(name.substr(0, digits), &result.architecture) ? result : Target();
}

// If they don't, the worker refuses the plain entry, and says how.
bool ArgumentsFit(const ptx::Function& entry, const VariantRequest& request) {
  return std::ranges::equal(entry.parameters, request.parameter_bytes, {}, &ptx::Variable::bytes);
}

struct Candidate {
  ptx::BatchedEntry code;
  std::string name;
  uint32_t max_threads;
  Variants* answer;
};

absl::StatusOr<Nvrtc::Output> Assemble(const Nvrtc& nvrtc, std::span<const Candidate> candidates,
                                       std::span<const std::string> flags) {
  std::set<std::string_view> externals;
  std::string definitions;
  for (const Candidate& candidate : candidates) {
    externals.insert(candidate.code.externals.begin(), candidate.code.externals.end());
    definitions += candidate.code.definitions;
  }
  return nvrtc.Compile(DefineInPtx(absl::StrJoin(externals, "") + definitions), {}, flags);
}

absl::Status AssembleBatchedEntries(const Nvrtc& nvrtc, std::vector<Candidate> candidates,
                                    std::span<const std::string> flags) {
  absl::StatusOr<Nvrtc::Output> output = Assemble(nvrtc, candidates, flags);
  if (absl::IsInvalidArgument(output.status()) && candidates.size() > 1) {
    // One that the assembler refuses shouldn't cost the others their entries.
    std::erase_if(candidates,
                  [&](const Candidate& one) { return !Assemble(nvrtc, {&one, 1}, flags).ok(); });
    output = Assemble(nvrtc, candidates, flags);
  }
  if (absl::IsInvalidArgument(output.status())) {
    std::cout << output.status().message();
    return absl::OkStatus();
  }
  WEFT_RETURN_IF_ERROR(output.status());
  for (const Candidate& candidate : candidates) {
    candidate.answer->max_batched_threads =
        std::min(candidate.max_threads, ThreadsThatFit(candidate.name, output->log));
  }
  WEFT_RETURN_IF_ERROR(WriteWholeFile(kUnitBinary, output->cubin));
  return WriteWholeFile(kUnitPtx, output->ptx);
}

// Logs why a variant wasn't made, and returns whether it was.
bool IsMade(const absl::Status& status, const VariantRequest& request) {
  if (!status.ok()) std::cout << request.entry << ": " << status.message() << "\n";
  return status.ok();
}

// Loads NVRTC first, unless there are no flags and so nothing to assemble.
absl::StatusOr<std::optional<Nvrtc>> EnterSandboxToAssemble(std::span<const std::string> flags) {
  std::optional<Nvrtc> nvrtc;
  if (!flags.empty()) {
    WEFT_ASSIGN_OR_RETURN(nvrtc, Nvrtc::Load());
  }
  WEFT_RETURN_IF_ERROR(nvrtc ? EnterCompilerSandbox({nvrtc->path()}) : EnterCompilerSandbox({}));
  return nvrtc;
}

absl::Status WriteAndAssemble(ptx::Module& module, const std::optional<Nvrtc>& nvrtc,
                              std::span<const std::string> flags) {
  WEFT_RETURN_IF_ERROR(WriteWholeFile(kUnitPtx, ptx::Print(module)));
  if (!nvrtc) return absl::OkStatus();

  std::string definitions;
  for (ptx::Definition& definition : module.definitions) {
    if (auto* function = std::get_if<ptx::Function>(&definition))
      ptx::DropLineInformation(function->body);
    if (!std::holds_alternative<ptx::Directive>(definition)) definitions += ptx::Print(definition);
  }
  WEFT_ASSIGN_OR_RETURN(const Nvrtc::Output output,
                        nvrtc->Compile(DefineInPtx(definitions), {}, flags));
  return WriteWholeFile(kUnitBinary, output.cubin);
}

// PTX declares signed parameters as unsigned too.
std::optional<DType> DTypeOf(const ptx::Variable& parameter) {
  using Kind = ptx::Type::Kind;
  const auto [kind, bits] = parameter.type;
  if (!parameter.extents.empty() || kind == Kind::kBits) return std::nullopt;
  for (const DType dtype :
       {DType::kI8, DType::kI16, DType::kI32, DType::kI64, DType::kF32, DType::kF64}) {
    if (8 * DTypeBytes(dtype) == bits && IsReal(dtype) == (kind == Kind::kFloat)) return dtype;
  }
  return std::nullopt;
}

}  // namespace

absl::Status WritePinned(std::string_view ptx) {
  return WriteWholeFile(kUnitPtx, ptx::PinArithmetic(ptx, ptx::Parse(ptx)));
}

absl::Status ReadPtxModule() {
  WEFT_RETURN_IF_ERROR(EnterCompilerSandbox({}));
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(kUnitPtx));
  const ptx::Module module = ptx::Parse(text);
  if (module.Find("version") == nullptr) {
    return absl::InvalidArgumentError("this is not PTX: it has no .version");
  }
  PtxSymbols symbols;
  for (const ptx::Definition& definition : module.definitions) {
    const auto* function = std::get_if<ptx::Function>(&definition);
    if (function != nullptr && function->is_entry && function->has_body) {
      symbols.kernels.push_back(function->name);
    }
    const auto* variable = std::get_if<ptx::Variable>(&definition);
    if (variable != nullptr && (variable->space == "global" || variable->space == "const") &&
        !IsCompilersVariable(variable->name)) {
      symbols.variables.push_back({variable->name, variable->bytes()});
    }
  }
  WEFT_RETURN_IF_ERROR(WriteMessage(kUnitAnswer, symbols));
  return WriteWholeFile(kUnitPtx, ptx::PinArithmetic(text, module));
}

absl::Status SummariseKernels() {
  WEFT_RETURN_IF_ERROR(EnterCompilerSandbox({}));
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(kUnitPtx));
  WEFT_ASSIGN_OR_RETURN(const auto requests,
                        ReadMessage<std::vector<SummaryRequest>>(kUnitRequests));
  const ptx::Module module = ptx::Parse(text);
  const ptx::CallGraph call_graph(module);
  std::vector<Reading> readings;
  for (const auto& [entry, indices] : requests) {
    Reading& reading = readings.emplace_back();
    const absl::StatusOr<ptx::Closure> kernel = call_graph.ClosureOf(entry);
    if (!kernel.ok() || TargetOf(module).architecture == 0) continue;
    reading.summary = ptx::Summarise(*kernel, indices);
    const size_t own = kernel->entry->parameters.size() - indices.value_or(0);
    const uint32_t words = ptx::ArgumentOffset(*kernel->entry, own) / kArgumentAlignment;
    const Target target = TargetOf(module);
    reading.summary.threads.can_be_lifted = target.architecture >= kFirstWithIndependentThreads &&
                                            target.suffix.empty() &&
                                            ptx::Lift(*kernel, {.words = words}).ok();
    for (const ptx::Variable& parameter : kernel->entry->parameters)
      reading.parameters.push_back({static_cast<uint32_t>(parameter.bytes()), DTypeOf(parameter)});
  }
  return WriteMessage(kUnitAnswer, readings);
}

absl::Status LiftKernels() {
  WEFT_RETURN_IF_ERROR(EnterCompilerSandbox({}));
  WEFT_ASSIGN_OR_RETURN(const auto requests, ReadMessage<LiftRequests>(kUnitRequests));
  std::vector<ptx::Module> modules;
  for (const std::string& text : requests.modules) modules.push_back(ptx::Parse(text));
  std::vector<Lifted> answers;
  for (const LiftRequest& request : requests.kernels) {
    WEFT_ASSIGN_OR_RETURN(const ptx::Closure kernel,
                          ptx::CallGraph(modules[request.module]).ClosureOf(request.entry));
    WEFT_ASSIGN_OR_RETURN(answers.emplace_back(), ptx::Lift(kernel, request));
  }
  return WriteMessage(kUnitAnswer, answers);
}

absl::Status InstrumentKernels(std::span<const std::string> flags) {
  WEFT_ASSIGN_OR_RETURN(const std::optional<Nvrtc> nvrtc, EnterSandboxToAssemble(flags));
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(kUnitPtx));
  WEFT_ASSIGN_OR_RETURN(const auto requests,
                        ReadMessage<std::vector<InstrumentRequest>>(kUnitRequests));
  ptx::Module module = ptx::Parse(text);
  const bool allocates = std::ranges::contains(module.definitions, "malloc", ptx::NameOf);
  const ptx::CallGraph call_graph(module);
  std::vector<ptx::Function> added;
  for (uint32_t number = 0; number < requests.size(); ++number) {
    const InstrumentRequest& request = requests[number];
    if (request.name == request.entry) continue;
    WEFT_ASSIGN_OR_RETURN(const ptx::Closure kernel, call_graph.ClosureOf(request.entry));
    auto functions = ptx::Instrument(kernel, request, allocates);
    if (!functions) {
      WEFT_RETURN_IF_ERROR(
          WriteMessage(kUnitAnswer, InstrumentRefusal{number, functions.error().pointer}));
      return functions.error().status;
    }
    std::ranges::move(*functions, std::back_inserter(added));
  }
  std::erase_if(module.definitions, [&](const ptx::Definition& definition) {
    const auto* function = std::get_if<ptx::Function>(&definition);
    return function != nullptr && function->is_entry &&
           !std::ranges::contains(requests, function->name, &InstrumentRequest::name);
  });
  std::ranges::move(added, std::back_inserter(module.definitions));
  return WriteAndAssemble(module, nvrtc, flags);
}

absl::Status FinishSpecialised(std::span<const std::string> flags) {
  WEFT_ASSIGN_OR_RETURN(const std::optional<Nvrtc> nvrtc, EnterSandboxToAssemble(flags));
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(kUnitPtx));
  WEFT_ASSIGN_OR_RETURN(const auto requests,
                        ReadMessage<std::vector<ReadOnlyRequest>>(kUnitRequests));
  ptx::Module module = ptx::Parse(text);
  for (const ReadOnlyRequest& request : requests) {
    WEFT_RETURN_IF_ERROR(ptx::CallGraph(module).ClosureOf(request.entry).status());
    ptx::MarkReadOnlyLoads(
        std::get<ptx::Function>(*std::ranges::find(module.definitions, request.entry, ptx::NameOf)),
        request);
  }
  std::erase_if(module.definitions, [](const ptx::Definition& definition) {
    return IsOfDefineInPtx(ptx::NameOf(definition));
  });
  return WriteAndAssemble(module, nvrtc, flags);
}

absl::Status TranslateForCpu() {
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(kUnitPtx));
  WEFT_ASSIGN_OR_RETURN(const CpuRequest request, ReadMessage<CpuRequest>(kUnitRequests));
  const auto source = ptx::TranslateToCpp(ptx::Parse(text), request);
  if (source) return WriteWholeFile(kUnitSource, *source);
  WEFT_RETURN_IF_ERROR(WriteMessage(kUnitAnswer, source.error()));
  return absl::InvalidArgumentError(source.error().problem);
}

absl::Status MakeVariants(std::span<const std::string> flags) {
  WEFT_ASSIGN_OR_RETURN(const std::optional<Nvrtc> nvrtc, EnterSandboxToAssemble(flags));
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(kUnitPtx));
  WEFT_ASSIGN_OR_RETURN(const auto requests,
                        ReadMessage<std::vector<VariantRequest>>(kUnitRequests));
  const ptx::Module module = ptx::Parse(text);
  const ptx::CallGraph call_graph(module);
  const Target target = TargetOf(module);

  std::vector<Variants> answers(requests.size());
  std::vector<Candidate> candidates;
  for (size_t at = 0; at < requests.size() && target.architecture >= kFirstWithIndependentThreads;
       ++at) {
    const VariantRequest& request = requests[at];
    const absl::StatusOr<ptx::Closure> kernel = call_graph.ClosureOf(request.entry);
    if (!IsMade(kernel.status(), request) || !ArgumentsFit(*kernel->entry, request)) continue;
    // A chained entry holds other modules' kernels too, so it has no architecture's own features.
    if (absl::StatusOr<StageCode> stage = ptx::MakeStage(*kernel, request);
        target.suffix.empty() && IsMade(stage.status(), request)) {
      answers[at].stage = *std::move(stage);
    }
    if (!request.wants_batched || !nvrtc) continue;
    if (absl::StatusOr<ptx::BatchedEntry> code = ptx::MakeBatchedEntry(*kernel, request);
        IsMade(code.status(), request)) {
      candidates.push_back({*std::move(code), BatchedName(request.prefix),
                            ptx::MaxThreadsOf(*kernel->entry), &answers[at]});
    }
  }
  if (nvrtc && !candidates.empty()) {
    const std::string architecture = flags[0] + target.suffix;
    WEFT_RETURN_IF_ERROR(AssembleBatchedEntries(*nvrtc, std::move(candidates), {&architecture, 1}));
  }
  return WriteMessage(kUnitAnswer, answers);
}

}  // namespace weft
