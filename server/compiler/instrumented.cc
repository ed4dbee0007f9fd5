#include "server/compiler/instrumented.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "server/compiler/files.h"
#include "server/compiler/source/mentions.h"

namespace weft {

bool NeedsInstrumenting(const Kernel& kernel) {
  const auto* global = std::get_if<GlobalKernel>(&kernel.code);
  return kernel.HasChecks() || (global != nullptr && !global->conversions.empty()) ||
         std::ranges::any_of(kernel.pointers, [](const Pointer& one) {
           return one.sharing != Pointer::Sharing::kNone;
         });
}

std::string InstrumentationOf(const Kernel& kernel) {
  std::string text;
  if (!NeedsInstrumenting(kernel)) return text;
  for (const auto& [at, is_checked, sharing, has_offset] : kernel.pointers)
    absl::StrAppend(&text, at, " ", is_checked, Number(sharing), has_offset, ",");
  if (const auto* global = std::get_if<GlobalKernel>(&kernel.code)) {
    for (const auto& [argument, from, to, is_loaded] : global->conversions)
      absl::StrAppend(&text, argument, DTypeName(from), DTypeName(to), is_loaded, ",");
  }
  return text;
}

absl::StatusOr<Instrumented> Instrument(std::string_view ptx,
                                        const std::vector<InstrumentRequest>& requests,
                                        std::span<const Kernel* const> kernels,
                                        const std::vector<std::string>& flags,
                                        const CompileTools& tools) {
  WEFT_ASSIGN_OR_RETURN(const auto scratch, tools.cache.MakeScratch());
  const std::filesystem::path& directory = scratch->path();
  WEFT_RETURN_IF_ERROR(WriteMessage(directory / kUnitRequests, requests));
  WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / kUnitPtx, ptx));
  WEFT_ASSIGN_OR_RETURN(const auto outcome,
                        tools.runner.Instrument(directory, flags, tools.deadline));
  Instrumented result;
  if (outcome.succeeded) {
    WEFT_ASSIGN_OR_RETURN(result.ptx, ReadWholeFile(directory / kUnitPtx));
    if (flags.empty()) return result;
    WEFT_ASSIGN_OR_RETURN(result.cubin, ReadWholeFile(directory / kUnitBinary));
    return result;
  }
  const InstrumentRefusal refusal =
      ReadMessage<InstrumentRefusal>(directory / kUnitAnswer).value_or(InstrumentRefusal());
  const Kernel& kernel = *kernels[refusal.request % kernels.size()];
  const auto* body = std::get_if<ForEachKernel>(&kernel.code);
  if (body != nullptr && refusal.pointer && *refusal.pointer < body->names.size()) {
    return KernelError(
        kernel,
        absl::StrCat("several indices change one element of \"", body->names[*refusal.pointer].name,
                     "\", in a way that can't be made atomic"),
        "change it in one statement, such as +=, or use reduce, or put the result in other data");
  }
  return KernelError(kernel,
                     absl::StrCat("Weft can't prepare the kernel: ",
                                  absl::StripAsciiWhitespace(outcome.log.substr(0, 1000))),
                     "give each argument its type, or mark the kernel's module as unchecked");
}

}  // namespace weft
