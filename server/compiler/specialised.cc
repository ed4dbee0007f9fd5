#include "server/compiler/specialised.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/digest.h"
#include "server/compiler/compilation.h"
#include "server/compiler/cpu_library.h"
#include "server/compiler/emit/inline_ptx.h"
#include "server/compiler/emit/specialised_entry.h"
#include "server/compiler/files.h"
#include "server/compiler/prelude.h"
#include "server/compiler/unit.h"

namespace weft {
namespace {

std::string NameOfLifted(size_t number) { return absl::StrCat("weft_lifted_", number); }
std::string EntryName(size_t number) { return absl::StrCat("weft_specialised_", number); }

// The text of the entries, and the functions that they call.
struct Source {
  explicit Source(std::span<const SpecialisedKernel> specialised) {
    const auto find_lifted = [&](KernelId kernel, LiftRequest request) {
      request.module = std::ranges::find(kernels, kernel) - kernels.begin();
      if (request.module == kernels.size()) kernels.push_back(kernel);
      const size_t number = std::ranges::find(requests.kernels, request) - requests.kernels.begin();
      if (number == requests.kernels.size()) requests.kernels.push_back(std::move(request));
      return NameOfLifted(number);
    };
    for (size_t number = 0; number < specialised.size(); ++number)
      entries += WriteSpecialisedEntry(specialised[number], EntryName(number), find_lifted);
  }

  std::string Digest(const CompiledGraph& compiled) const {
    std::string all = entries;
    Codec<LiftRequests>::Append(requests, all);
    for (const KernelId kernel : kernels) {
      // These files are named by their contents.
      for (const EntryPoint& entry :
           {compiled.code[kernel].cpu.plain, compiled.code[kernel].cuda.plain})
        absl::StrAppend(&all, std::filesystem::path(entry.path).filename().string(), entry.symbol);
    }
    return DigestOf(kRecordFormat, all);
  }

  std::string entries;
  std::vector<KernelId> kernels;  // One for each of the requests' modules.
  LiftRequests requests;          // They have no text and no names yet.
};

bool IsPrelude(const EmbeddedFile& file) {
  return file.name.contains("/specialised/") || file.name.ends_with("/overlap.h");
}

// A body is lifted from its probe, compiled as a simple body is.
absl::StatusOr<LiftRequests> RequestsFor(const Source& source, const Graph& graph,
                                         const CompiledGraph& compiled, const CompileTools& tools) {
  LiftRequests requests = source.requests;
  std::vector<std::string> entries;
  Readings readings;
  for (const KernelId kernel : source.kernels) {
    EntryPoint ptx = compiled.ptx[kernel];
    FileCache::File probe;
    if (std::holds_alternative<ForEachKernel>(graph.kernels[kernel].code)) {
      if (readings.empty()) {
        WEFT_ASSIGN_OR_RETURN(const ModuleSet modules, ModuleSet::Of(graph, &tools));
        WEFT_ASSIGN_OR_RETURN(readings, ReadKernels(graph, modules, tools));
      }
      ptx = readings[kernel].back().ptx;
      probe = tools.cache.Find(ptx.path);
      ptx.path = probe == nullptr ? "" : *probe;
    }
    WEFT_ASSIGN_OR_RETURN(requests.modules.emplace_back(), ReadWholeFile(ptx.path));
    entries.push_back(ptx.symbol);
  }
  for (size_t number = 0; number < requests.kernels.size(); ++number) {
    LiftRequest& request = requests.kernels[number];
    request.entry = entries[request.module];
    request.name = NameOfLifted(number);
    request.prefix = absl::StrCat("weft_of_", request.module, "_");
  }
  return requests;
}

std::string WholeText(const Source& source, const std::vector<Lifted>& lifted) {
  std::set<std::string_view> externals;
  std::set<std::string_view> declarations;
  std::string functions;
  for (const Lifted& one : lifted) {
    externals.insert(one.externals.begin(), one.externals.end());
    declarations.insert(one.declarations);
    functions += one.function;
  }
  return absl::StrCat("#include \"server/compiler/prelude/specialised/schedules.h\"\n",
                      DefineInPtx(absl::StrJoin(externals, "") + absl::StrJoin(declarations, "")),
                      functions, source.entries);
}

std::vector<ReadOnlyRequest> ReadOnlyArraysOf(std::span<const SpecialisedKernel> kernels) {
  std::vector<ReadOnlyRequest> requests;
  for (const SpecialisedKernel& kernel : kernels) {
    ReadOnlyRequest& request = requests.emplace_back(EntryName(requests.size()));
    for (uint32_t at = 0; at < kernel.arrays.size(); ++at)
      (kernel.arrays[at].is_written && !kernel.arrays[at].has_target ? request.written
                                                                     : request.read_only)
          .push_back(at);
  }
  return requests;
}

absl::StatusOr<std::string> BuildForCpu(std::string_view ptx, size_t count,
                                        const CompileTools& tools) {
  CpuRequest request;
  for (size_t number = 0; number < count; ++number)
    request.kernels.push_back({"a specialised kernel", EntryName(number), EntryName(number)});
  const Kernel nameless;
  const Kernel* const blamed = &nameless;
  return BuildCpuLibrary(ptx, request, {&blamed, 1}, tools);
}

// Returns the file that a worker loads.
absl::StatusOr<std::string> Build(const Source& source, const LiftRequests& requests,
                                  std::span<const SpecialisedKernel> kernels, CudaTarget target,
                                  const CompileTools& tools) {
  WEFT_ASSIGN_OR_RETURN(const auto scratch, tools.cache.MakeScratch());
  const std::filesystem::path& directory = scratch->path();
  WEFT_RETURN_IF_ERROR(WriteMessage(directory / kUnitRequests, requests));
  WEFT_RETURN_IF_ERROR(tools.runner.ReadPtx("lift", directory, {}, tools.deadline));
  WEFT_ASSIGN_OR_RETURN(const auto lifted,
                        ReadMessage<std::vector<Lifted>>(directory / kUnitAnswer));
  for (const EmbeddedFile& file : PreludeFiles()) {
    if (IsPrelude(file)) WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / file.name, file.content));
  }
  WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / kUnitSource, WholeText(source, lifted)));
  WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / kUnitExpressions, ""));
  const bool on_cpu = tools.cuda_architecture == 0;
  WEFT_ASSIGN_OR_RETURN(
      const auto outcome,
      tools.runner.Build(Toolchain::kNvrtc, directory,
                         {"-std=c++17", "--fmad=false", "-w",
                          absl::StrCat(kVirtualArchitecture, target.architecture)},
                         tools.deadline));
  if (!outcome.succeeded) return absl::InternalError(outcome.log.substr(0, 2000));
  const bool as_ptx = on_cpu || target.as_ptx;
  std::vector<std::string> flags;
  if (!as_ptx) flags.push_back(absl::StrCat("-arch=sm_", target.architecture));
  WEFT_RETURN_IF_ERROR(WriteMessage(directory / kUnitRequests, ReadOnlyArraysOf(kernels)));
  WEFT_RETURN_IF_ERROR(tools.runner.ReadPtx("finish", directory, std::move(flags), tools.deadline));
  WEFT_ASSIGN_OR_RETURN(std::string code,
                        ReadWholeFile(directory / (as_ptx ? kUnitPtx : kUnitBinary)));
  return on_cpu ? BuildForCpu(code, kernels.size(), tools) : code;
}

}  // namespace

std::string DigestOfSpecialised(const CompiledGraph& compiled,
                                std::span<const SpecialisedKernel> kernels) {
  return Source(kernels).Digest(compiled);
}

absl::StatusOr<CompiledGraph> BuildSpecialised(const Graph& graph, const CompiledGraph& compiled,
                                               std::span<const SpecialisedKernel> kernels,
                                               const CompileTools& tools) {
  const bool on_cpu = tools.cuda_architecture == 0;
  CudaTarget target = {kCpuArchitecture};
  if (!on_cpu) {
    WEFT_ASSIGN_OR_RETURN(target, tools.runner.NvrtcTarget(tools.cuda_architecture));
  }
  const Source source(kernels);
  WEFT_ASSIGN_OR_RETURN(std::string key, tools.runner.Identity(Toolchain::kNvrtc));
  for (const EmbeddedFile& file : PreludeFiles()) {
    if (IsPrelude(file)) key += file.content;
  }
  const std::string name =
      DigestOf(key, source.Digest(compiled), absl::StrCat(tools.cuda_architecture)) +
      (on_cpu          ? ".so"
       : target.as_ptx ? ".ptx"
                       : ".cubin");
  FileCache::File file = tools.cache.Find(name);
  if (file == nullptr) {
    WEFT_ASSIGN_OR_RETURN(const auto requests, RequestsFor(source, graph, compiled, tools));
    WEFT_ASSIGN_OR_RETURN(const std::string code, Build(source, requests, kernels, target, tools));
    WEFT_ASSIGN_OR_RETURN(file, tools.cache.Put(name, code));
  }
  CompiledGraph result = {.files = {file}};
  for (size_t number = 0; number < kernels.size(); ++number) {
    KernelCode& code = result.code.emplace_back("specialised kernel");
    (on_cpu ? code.cpu : code.cuda).plain = {*file, EntryName(number)};
    code.parameter_bytes = ParameterBytes(kernels[number]);
  }
  return result;
}

}  // namespace weft
