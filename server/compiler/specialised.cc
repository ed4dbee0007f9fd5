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

using Stage = SpecialisedKernel::Stage;

std::string EntryName(size_t number) { return absl::StrCat("weft_specialised_", number); }

// The text of the entries, and the functions that they call.
struct Source {
  struct Callee {
    KernelId kernel{};
    uint32_t words = 0;
    std::vector<uint32_t> pointers;
    uint32_t unrolled_instructions = 0;

    bool operator==(const Callee&) const = default;
  };

  static std::string NameOfCallee(size_t number) { return absl::StrCat("weft_lifted_", number); }

  Source(const Graph& graph, std::span<const SpecialisedKernel> kernels) {
    for (size_t number = 0; number < kernels.size(); ++number) {
      entries += WriteSpecialisedEntry(kernels[number], EntryName(number), [&](const Stage& stage) {
        Callee callee = {stage.kernel, static_cast<uint32_t>(stage.words.size()), {},
                         kernels[number].unrolled_instructions};
        for (uint32_t word = 0; word < callee.words; ++word) {
          if (stage.words[word].array) callee.pointers.push_back(word);
        }
        const size_t at = std::ranges::find(callees, callee) - callees.begin();
        if (at == callees.size()) callees.push_back(std::move(callee));
        const auto* body = std::get_if<ForEachKernel>(&graph.kernels[stage.kernel].code);
        return LiftedStage{NameOfCallee(at), body == nullptr ? 0 : body->rank};
      });
    }
  }

  std::string Digest(const CompiledGraph& compiled) const {
    std::string all = entries;
    for (const auto& [kernel, words, pointers, unrolled] : callees) {
      // These files are named by their contents.
      const KernelCode& code = compiled.code[kernel];
      for (const EntryPoint& entry : {code.cpu.plain, code.cuda.plain})
        absl::StrAppend(&all, std::filesystem::path(entry.path).filename().string(), entry.symbol);
      absl::StrAppend(&all, " ", words, " ", absl::StrJoin(pointers, ","), " ", unrolled, "\n");
    }
    return DigestOf(kRecordFormat, all);
  }

  std::string entries;
  std::vector<Callee> callees;
};

bool IsPrelude(const EmbeddedFile& file) {
  return file.name.contains("/specialised/") || file.name.ends_with("/overlap.h");
}

// A body is lifted from its probe, compiled as a simple body is.
absl::StatusOr<std::vector<LiftRequest>> RequestsFor(const Source& source, const Graph& graph,
                                                     const CompiledGraph& compiled,
                                                     const CompileTools& tools) {
  std::vector<LiftRequest> requests;
  Readings readings;
  for (const auto& [kernel, words, pointers, unrolled] : source.callees) {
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
    WEFT_ASSIGN_OR_RETURN(std::string text, ReadWholeFile(ptx.path));
    requests.push_back({std::move(text), ptx.symbol, Source::NameOfCallee(requests.size()), words,
                        pointers, unrolled});
  }
  return requests;
}

std::string WholeText(const Source& source, const std::vector<Lifted>& lifted) {
  std::set<std::string_view> externals;
  std::string declarations;
  std::string functions;
  for (const Lifted& one : lifted) {
    externals.insert(one.externals.begin(), one.externals.end());
    declarations += one.declarations;
    functions += one.function;
  }
  return absl::StrCat("#include \"server/compiler/prelude/specialised/schedules.h\"\n",
                      DefineInPtx(absl::StrJoin(externals, "") + declarations), functions,
                      source.entries);
}

absl::StatusOr<std::string> BuildForCpu(std::string_view ptx, size_t count, const CompileTools& tools) {
  CpuRequest request;
  for (size_t number = 0; number < count; ++number)
    request.kernels.push_back({"a specialised kernel", EntryName(number), EntryName(number)});
  const Kernel nameless;
  const Kernel* const blamed = &nameless;
  return BuildCpuLibrary(ptx, request, {&blamed, 1}, tools);
}

// Returns the file that a worker loads.
absl::StatusOr<std::string> Build(const Source& source, const std::vector<LiftRequest>& requests,
                                  size_t count, CudaTarget target, const CompileTools& tools) {
  WEFT_ASSIGN_OR_RETURN(const auto scratch, tools.cache.MakeScratch());
  const std::filesystem::path& directory = scratch->path();
  WEFT_RETURN_IF_ERROR(WriteMessage(directory / kUnitRequests, requests));
  WEFT_RETURN_IF_ERROR(tools.runner.ReadPtx("lift", directory, {}, tools.deadline));
  WEFT_ASSIGN_OR_RETURN(const auto lifted, ReadMessage<std::vector<Lifted>>(directory / kUnitAnswer));
  for (const EmbeddedFile& file : PreludeFiles()) {
    if (IsPrelude(file)) WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / file.name, file.content));
  }
  WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / kUnitSource, WholeText(source, lifted)));
  if (const char* dump = getenv("WEFT_DUMP")) WriteWholeFile(std::filesystem::path(dump) / absl::StrCat(absl::ToUnixMicros(absl::Now()), ".cu"), WholeText(source, lifted)).IgnoreError();  // TEMPORARY
  WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / kUnitExpressions, ""));
  const bool on_cpu = tools.cuda_architecture == 0;
  WEFT_ASSIGN_OR_RETURN(
      const auto outcome,
      tools.runner.Build(Toolchain::kNvrtc, directory,
                         {"-std=c++17", "--fmad=false", "-w",
                          absl::StrCat(on_cpu ? kVirtualArchitecture : "-arch=sm_", target.architecture)},
                         tools.deadline));
  if (!outcome.succeeded) return absl::InternalError(outcome.log.substr(0, 2000));
  WEFT_ASSIGN_OR_RETURN(std::string code,
                        ReadWholeFile(directory / (on_cpu || target.as_ptx ? kUnitPtx : kUnitBinary)));
  return on_cpu ? BuildForCpu(code, count, tools) : code;
}

}  // namespace

std::string DigestOfSpecialised(const Graph& graph, const CompiledGraph& compiled,
                                std::span<const SpecialisedKernel> kernels) {
  return Source(graph, kernels).Digest(compiled);
}

absl::StatusOr<CompiledGraph> BuildSpecialised(const Graph& graph, const CompiledGraph& compiled,
                                               std::span<const SpecialisedKernel> kernels,
                                               const CompileTools& tools) {
  const bool on_cpu = tools.cuda_architecture == 0;
  CudaTarget target = {kCpuArchitecture};
  if (!on_cpu) {
    WEFT_ASSIGN_OR_RETURN(target, tools.runner.NvrtcTarget(tools.cuda_architecture));
  }
  const Source source(graph, kernels);
  WEFT_ASSIGN_OR_RETURN(std::string key, tools.runner.Identity(Toolchain::kNvrtc));
  for (const EmbeddedFile& file : PreludeFiles()) {
    if (IsPrelude(file)) key += file.content;
  }
  const std::string name = DigestOf(key, source.Digest(compiled), absl::StrCat(tools.cuda_architecture)) +
                           (on_cpu ? ".so" : target.as_ptx ? ".ptx" : ".cubin");
  FileCache::File file = tools.cache.Find(name);
  if (file == nullptr) {
    WEFT_ASSIGN_OR_RETURN(const auto requests, RequestsFor(source, graph, compiled, tools));
    WEFT_ASSIGN_OR_RETURN(const std::string code, Build(source, requests, kernels.size(), target, tools));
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
