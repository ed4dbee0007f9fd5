#include "server/compiler/unit.h"

#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/digest.h"
#include "core/graph/checks.h"
#include "core/graph/fusion.h"
#include "server/compiler/cpu_library.h"
#include "server/compiler/diagnostics.h"
#include "server/compiler/elf.h"
#include "server/compiler/emit/generate.h"
#include "server/compiler/emit/unit_text.h"
#include "server/compiler/front_end.h"
#include "server/compiler/instrumented.h"
#include "server/compiler/summaries.h"
#include "server/compiler/variants.h"

namespace weft {
namespace {

constexpr uint32_t kMaxBlockThreads = 1024;

struct Output : FrontEnd::Output {
  absl::Status refusal;
  bool left_out_host_code = false;
};

const GlobalKernel* AsGlobal(const Unit::Member& member) {
  return std::get_if<GlobalKernel>(&member.kernel->code);
}

class UnitBuilder {
 public:
  UnitBuilder(Unit unit, CudaTarget target, const CompileTools& tools)
      : unit_(std::move(unit)), target_(target), tools_(tools) {}

  absl::StatusOr<BuiltUnit> Build() && {
    if (unit_.ptx != nullptr) {
      for (const Unit::Member& member : unit_.members) {
        built_.records.push_back({.code = {.plain = {unit_.ptx->file_name, member.symbol},
                                           .symbols = member.variables}});
      }
      WEFT_RETURN_IF_ERROR(unit_.is_only_read ? Summarise(unit_.ptx->content)
                                              : Finish(std::string(unit_.ptx->content), ""));
      return std::move(built_);
    }
    const std::vector<Unit::Member> all = unit_.members;
    const std::vector<size_t> positions = KeepDistinctMembers();
    WEFT_ASSIGN_OR_RETURN(Output output, CompilePlainEntries());
    if (!output.refusal.ok() && RenameAmbiguousKernels(output.log)) {
      WEFT_ASSIGN_OR_RETURN(Output renamed, CompilePlainEntries());
      if (renamed.refusal.ok()) output = std::move(renamed);
    }
    if (!output.refusal.ok() && unit_.may_be_host_code &&
        std::ranges::none_of(unit_.members, AsGlobal)) {
      if (unit_.is_only_read) return BuiltUnit{std::vector<KernelRecord>(all.size())};
      return BuildHostCode(output);
    }
    WEFT_RETURN_IF_ERROR(output.refusal);
    WEFT_ASSIGN_OR_RETURN(const std::vector<KernelRecord> records, MakeRecords(output));
    unit_.members = all;
    for (const size_t position : positions) built_.records.push_back(records[position]);
    WEFT_RETURN_IF_ERROR(unit_.is_only_read ? Summarise(output.ptx)
                                            : Finish(output.ptx, output.binary));
    return std::move(built_);
  }

 private:
  bool is_host_code() const { return unit_.toolchain == Toolchain::kHost; }
  bool has_probes() const { return unit_.is_only_read && AsGlobal(unit_.members[0]) == nullptr; }

  // Members that are one __global__ function, instrumented in several ways, are compiled once.
  // Returns the new position of each.
  std::vector<size_t> KeepDistinctMembers() {
    std::vector<size_t> positions;
    for (const Unit::Member& member : std::exchange(unit_.members, {})) {
      const auto twin = std::ranges::find_if(unit_.members, [&](const Unit::Member& other) {
        const GlobalKernel* const a = AsGlobal(member);
        const GlobalKernel* const b = AsGlobal(other);
        return a && b && a->name == b->name &&
               std::ranges::equal(a->symbols, b->symbols, {}, &SymbolUse::name, &SymbolUse::name);
      });
      positions.push_back(twin - unit_.members.begin());
      if (twin == unit_.members.end()) unit_.members.push_back(member);
    }
    return positions;
  }

  EntryPoint& EntryOf(size_t member) {
    TargetCode& code = built_.records[member].code;
    return std::holds_alternative<FoldKernel>(unit_.members[member].kernel->code) ? code.batched
                                                                                  : code.plain;
  }

  absl::Status Summarise(std::string_view ptx) {
    std::vector<SummaryRequest> requests;
    for (size_t at = 0; at < unit_.members.size(); ++at) {
      const auto* loop = std::get_if<ForEachKernel>(&unit_.members[at].kernel->code);
      requests.push_back(
          {EntryOf(at).symbol, loop == nullptr ? std::nullopt : std::optional(loop->rank)});
      if (loop != nullptr && unit_.members[at].kernel->simple)
        WEFT_RETURN_IF_ERROR(KeepPtx(ptx, at));
      built_.records[at].code = {};
    }
    WEFT_ASSIGN_OR_RETURN(std::vector<Reading> readings, ReadSummaries(ptx, requests, tools_));
    for (size_t at = 0; at < readings.size(); ++at)
      built_.records[at].reading = std::move(readings[at]);
    return absl::OkStatus();
  }

  // A specialised kernel is made from this.
  absl::Status KeepPtx(std::string_view ptx, size_t member) {
    if (ptx_file_.empty()) {
      WEFT_ASSIGN_OR_RETURN(ptx_file_, Keep(ptx, ".source"));
    }
    built_.records[member].ptx = {ptx_file_, EntryOf(member).symbol};
    return absl::OkStatus();
  }

  // A module of PTX has no cubin, and is left to the driver.
  absl::Status Finish(std::string ptx, std::string cubin) {
    const bool as_ptx = unit_.on_cpu || target_.as_ptx || cubin.empty();
    const bool changes = std::ranges::any_of(unit_.members, [](const Unit::Member& member) {
      return NeedsInstrumenting(*member.kernel);
    });
    if (changes) {
      WEFT_ASSIGN_OR_RETURN(Instrumented instrumented, InstrumentMembers(ptx, as_ptx));
      ptx = std::move(instrumented.ptx);
      cubin = std::move(instrumented.cubin);
    }
    for (size_t at = 0; at < unit_.members.size(); ++at) {
      if (AsGlobal(unit_.members[at]) != nullptr) WEFT_RETURN_IF_ERROR(KeepPtx(ptx, at));
    }
    if (unit_.on_cpu) return TranslateForCpu(ptx);
    if (changes || unit_.ptx == nullptr) {
      WEFT_ASSIGN_OR_RETURN(const std::string file,
                            as_ptx ? Keep(ptx, ".ptx") : Keep(cubin, ".cubin"));
      for (size_t at = 0; at < unit_.members.size(); ++at) {
        const bool stays = unit_.ptx != nullptr && !NeedsInstrumenting(*unit_.members[at].kernel);
        if (!stays) EntryOf(at).path = file;
      }
    }
    return MakeVariants(ptx);
  }

  absl::StatusOr<Instrumented> InstrumentMembers(std::string_view ptx, bool as_ptx) {
    std::vector<InstrumentRequest> requests;
    std::vector<const Kernel*> kernels;
    for (size_t at = 0; at < unit_.members.size(); ++at) {
      const Unit::Member& member = unit_.members[at];
      std::string& symbol = EntryOf(at).symbol;
      InstrumentRequest& request = requests.emplace_back(symbol, symbol, member.kernel->pointers);
      kernels.push_back(member.kernel);
      if (NeedsInstrumenting(*member.kernel))
        symbol = request.name = EntryNames{member.key}.instrumented();
      request.has_checks = member.kernel->HasChecks();
      if (const GlobalKernel* global = AsGlobal(member)) request.conversions = global->conversions;
      for (Pointer& pointer : request.pointers)
        pointer.at += unit_.on_cpu && !AsGlobal(member) ? kCpuLoopHeaderBytes : 0;
    }
    return Instrument(ptx, requests, kernels, as_ptx ? std::vector<std::string>() : Flags(),
                      tools_);
  }

  absl::StatusOr<BuiltUnit> BuildHostCode(const Output& as_device_code) {
    unit_.toolchain = Toolchain::kHost;
    WEFT_ASSIGN_OR_RETURN(const Output output, CompilePlainEntries());
    if (!output.refusal.ok()) {
      return as_device_code.left_out_host_code ? output.refusal : as_device_code.refusal;
    }
    built_.records.resize(unit_.members.size());
    WEFT_RETURN_IF_ERROR(KeepCpuLibrary(output.binary));
    return std::move(built_);
  }

  // Whether the code may use what only this one architecture has.
  bool IsSpecific() const {
    return !unit_.on_cpu && std::ranges::any_of(unit_.modules, [](const SourceModule* module) {
      return module->options.architecture != 0;
    });
  }

  absl::StatusOr<Output> CompilePlainEntries() const {
    WEFT_ASSIGN_OR_RETURN(UnitText text, StartText());
    std::vector<std::string> expressions;
    uint32_t line = 0;
    for (const Unit::Member& member : unit_.members) {
      (unit_.is_only_read ? GenerateProbe : GenerateKernel)(*member.kernel, {member.key}, ++line,
                                                            text);
      if (const GlobalKernel* global = AsGlobal(member); global != nullptr) {
        expressions.push_back("&" + global->name);
        for (const SymbolUse& symbol : global->symbols) expressions.push_back("&" + symbol.name);
      }
    }
    WEFT_ASSIGN_OR_RETURN(FrontEnd::Output compiled,
                          tools_.front_end.Compile(text, expressions, Flags(), tools_));
    Output output = {std::move(compiled)};
    if (!output.succeeded) output.refusal = ExplainFailure(unit_, text, output.log);
    output.left_out_host_code = text.left_out_host_code();
    return output;
  }

  // A kernel such as `max` or `all` overloads a function of CUDA's, so its name alone gives no
  // address. Returns whether the log objects to the name of any.
  bool RenameAmbiguousKernels(std::string_view log) {
    for (size_t at = 0; at < unit_.members.size(); ++at) {
      Unit::Member& member = unit_.members[at];
      if (AsGlobal(member) == nullptr ||
          !(log.contains(absl::StrCat(kKernelNameFile, "(", at + 1, ")")) ||
            log.contains(absl::StrCat(kKernelNameFile, ":", at + 1, ":")))) {
        continue;
      }
      Kernel& kernel = renamed_kernels_.emplace_back(*member.kernel);
      member.kernel = &kernel;
      std::string& name = std::get<GlobalKernel>(kernel.code).name;
      const size_t end = name.find_last_not_of(' ', name.find('<') - 1) + 1;
      const size_t begin = name.find_last_of(": ", end - 1) + 1;
      ambiguous_names_.push_back(name.substr(begin, end - begin));
      name.insert(end, UnitText::kRenamedSuffix);
    }
    return !ambiguous_names_.empty();
  }

  absl::StatusOr<UnitText> StartText() const {
    std::vector<std::string_view> preludes;
    if (is_host_code()) preludes.emplace_back("cpu/host_code.h");
    if (unit_.toolchain == Toolchain::kNvrtc) preludes.emplace_back("cuda/promotions.h");
    // Code written for NVRTC often defines the fixed-width integer types itself.
    if (std::ranges::none_of(unit_.modules, [](const SourceModule* module) {
          const auto& names = module->outline.names;
          return names.contains("int64_t") || names.contains("uint64_t") ||
                 names.contains("int8_t");
        })) {
      preludes.emplace_back("standard.h");
    }
    for (const Unit::Member& member : unit_.members) {
      for (std::string_view name :
           PreludesOf(*member.kernel, *member.mentions, unit_.on_cpu, unit_.is_only_read)) {
        if (!std::ranges::contains(preludes, name)) preludes.push_back(name);
      }
    }

    UnitText text(unit_.toolchain, unit_.on_cpu);
    text.RenameKernels(ambiguous_names_);
    absl::btree_set<std::string> roots;
    for (const Unit::Member& member : unit_.members) {
      roots.insert(member.mentions->words.begin(), member.mentions->words.end());
    }
    WEFT_RETURN_IF_ERROR(text.AppendModules(preludes, unit_.modules, roots));
    return text;
  }

  std::vector<std::string> Flags() const {
    int standard = unit_.modules.empty() ? ModuleOptions().standard : 0;
    std::vector<std::string> flags;
    for (const SourceModule* module : unit_.modules) {
      standard = std::max(standard, module->options.standard);
      for (const std::string& flag : module->options.cuda_flags) {
        const auto sets_the_same = [&](const std::string& earlier) {
          return earlier.starts_with(flag.substr(0, flag.find('=')));
        };
        if (std::ranges::none_of(flags, sets_the_same)) flags.push_back(flag);
      }
    }
    if (is_host_code()) return {absl::StrCat("-std=c++", standard)};
    // A unit's kernels are all simple or none is, and then its modules have no flags.
    if (unit_.members[0].kernel->simple) flags.emplace_back("--fmad=false");
    flags.push_back(absl::StrCat("-std=c++", standard));
    flags.push_back(absl::StrCat(has_probes() ? kVirtualArchitecture : "-arch=sm_",
                                 target_.architecture, IsSpecific() ? "a" : ""));
    return flags;
  }

  // Puts a compiled file in the cache, and returns its name there.
  absl::StatusOr<std::string> Keep(std::string_view code, std::string_view extension) {
    std::string name = absl::StrCat(DigestOf(code), extension);
    WEFT_ASSIGN_OR_RETURN(built_.files.emplace_back(), tools_.cache.Put(name, code));
    return name;
  }

  // The records so far have only the names that the PTX uses.
  absl::StatusOr<std::vector<KernelRecord>> MakeRecords(const Output& output) const {
    std::vector<ElfSymbol> symbols;
    if (!has_probes()) {
      WEFT_ASSIGN_OR_RETURN(symbols, ReadElfSymbols(output.binary, ElfKind::kCubin));
    }
    std::vector<KernelRecord> records;
    absl::flat_hash_map<std::string_view, std::string_view> contents;
    for (const ElfSymbol& symbol : symbols) contents[symbol.name] = symbol.content;

    auto linker_name = output.names.begin();
    for (const Unit::Member& member : unit_.members) {
      const EntryNames names{member.key};
      KernelRecord& record = records.emplace_back();
      const bool is_fold = std::holds_alternative<FoldKernel>(member.kernel->code);
      EntryPoint& entry = is_fold ? record.code.batched : record.code.plain;
      entry.symbol = names.plain();
      if (is_fold) record.max_batched_threads = kGeneratedBlockThreads;
      const GlobalKernel* global = AsGlobal(member);
      if (global == nullptr) continue;

      record.code.plain.symbol = *linker_name++;
      for (size_t number = 0; number < global->symbols.size(); ++number) {
        record.code.symbols.push_back(*linker_name++);
      }
      // A signature that is all zeros takes no room in the file.
      const std::string_view signature = contents[SignatureName(records.size())];
      record.signature.resize(std::max<size_t>(1, signature.size() / sizeof(TypeCode)));
      signature.copy(reinterpret_cast<char*>(record.signature.data()),
                     record.signature.size() * sizeof(TypeCode));
    }
    return records;
  }

  absl::Status TranslateForCpu(std::string_view ptx) {
    CpuRequest request;
    std::vector<const Kernel*> kernels;
    for (size_t at = 0; at < unit_.members.size(); ++at) {
      const Unit::Member& member = unit_.members[at];
      const EntryNames names{member.key};
      TargetCode& code = built_.records[at].code;
      kernels.push_back(member.kernel);
      CpuRequest::Kernel& kernel = request.kernels.emplace_back(
          member.name, EntryOf(at).symbol, names.plain(), CpuLoopPieces(*member.kernel));
      if (unit_.ptx != nullptr) kernel.parameter_bytes = ParameterBytes(*member.kernel);
      for (size_t number = 0; number < code.symbols.size(); ++number) {
        kernel.variables.emplace_back(code.symbols[number], names.variable(number));
        code.symbols[number] = names.variable(number);
      }
    }
    WEFT_ASSIGN_OR_RETURN(const std::string library,
                          BuildCpuLibrary(ptx, request, kernels, tools_));
    return KeepCpuLibrary(library);
  }

  // On the CPU a kernel's one entry runs batches too.
  absl::Status KeepCpuLibrary(std::string_view library) {
    WEFT_ASSIGN_OR_RETURN(const std::string file, Keep(library, ".so"));
    for (size_t at = 0; at < unit_.members.size(); ++at) {
      const Unit::Member& member = unit_.members[at];
      const EntryPoint entry = {file, EntryNames{member.key}.plain()};
      KernelRecord& record = built_.records[at];
      if (!std::holds_alternative<FoldKernel>(member.kernel->code)) record.code.plain = entry;
      if (!member.batched) continue;
      record.code.batched = entry;
      record.max_batched_threads =
          AsGlobal(member) == nullptr ? kGeneratedBlockThreads : kMaxBlockThreads;
    }
    return absl::OkStatus();
  }

  absl::Status MakeVariants(std::string_view ptx) {
    std::vector<VariantRequest> requests;
    std::vector<KernelRecord*> records;
    for (size_t at = 0; at < unit_.members.size(); ++at) {
      const Unit::Member& member = unit_.members[at];
      if (std::holds_alternative<FoldKernel>(member.kernel->code)) continue;
      KernelRecord* record = records.emplace_back(&built_.records[at]);
      requests.push_back({record->code.plain.symbol, EntryNames{member.key}.plain() + "_",
                          ParameterBytes(*member.kernel), member.batched,
                          unit_.has_shared_variables});
    }
    WEFT_ASSIGN_OR_RETURN(built_.files.emplace_back(), AddVariants(ptx, requests, records, tools_));
    return absl::OkStatus();
  }

  Unit unit_;
  std::deque<Kernel> renamed_kernels_;
  std::vector<std::string> ambiguous_names_;
  const CudaTarget target_;
  const CompileTools& tools_;
  BuiltUnit built_;
  std::string ptx_file_;
};

}  // namespace

std::vector<std::string_view> PreludesOf(const Kernel& kernel, const Mentions& mentions,
                                         bool on_cpu, bool as_probe) {
  if (std::holds_alternative<GlobalKernel>(kernel.code)) return {"min_max.h", "signature.h"};
  std::vector<std::string_view> preludes = {"min_max.h", as_probe ? "probe.h"
                                                         : on_cpu ? "cpu/loops.h"
                                                                  : "cuda/loops.h"};
  if (kernel.simple) preludes.emplace_back(on_cpu ? "cpu/tiles.h" : "cuda/tiles.h");
  const auto mentions_type = [&](std::string_view part) {
    return std::ranges::any_of(mentions.names, [&](std::string_view name) {
      return name.contains(part) && (name.starts_with("__") || name == part);
    });
  };
  const bool has_half = mentions_type("half");
  const bool has_bfloat = mentions_type("bfloat16");
  if (has_half) preludes.emplace_back("<cuda_fp16.h>");
  if (has_bfloat) preludes.emplace_back("<cuda_bf16.h>");
  if (has_half || has_bfloat) preludes.emplace_back("mixed_half.h");
  if (mentions.names.contains("weft")) preludes.insert(preludes.end(), {"complex.h", "random.h"});
  return preludes;
}

std::vector<uint32_t> ParameterBytes(const Kernel& kernel) {
  std::vector<uint32_t> bytes;
  if (const auto* global = std::get_if<GlobalKernel>(&kernel.code)) {
    for (const ArgumentType& argument : global->arguments) bytes.push_back(argument.bytes);
  } else if (const auto* for_each = std::get_if<ForEachKernel>(&kernel.code)) {
    if (const uint32_t words = WordsOf(*for_each)) bytes.push_back(words * kArgumentAlignment);
  } else if (const auto* fused = std::get_if<FusedKernel>(&kernel.code)) {
    if (const uint32_t words = WordsOf(*fused)) bytes.push_back(words * kArgumentAlignment);
  }
  if (kernel.HasChecks()) bytes.push_back(WordsOfChecks(kernel.pointers) * kArgumentAlignment);
  return bytes;
}

absl::StatusOr<BuiltUnit> BuildUnit(const Unit& unit, const CompileTools& tools) {
  if (unit.on_cpu) return UnitBuilder(unit, {kCpuArchitecture}, tools).Build();
  CudaTarget target = {tools.cuda_architecture};
  if (unit.toolchain == Toolchain::kNvrtc) {
    WEFT_ASSIGN_OR_RETURN(target, tools.runner.NvrtcTarget(tools.cuda_architecture));
  }
  for (const SourceModule* module : unit.modules) {
    const int wanted = module->options.architecture;
    if (wanted == 0) continue;
    if (wanted == target.architecture && wanted == tools.cuda_architecture) continue;
    return MakeError(absl::StatusCode::kInvalidArgument, {.location = module->location()},
                     absl::StrCat("this module asks for sm_", wanted, "a, and the GPU is sm_",
                                  tools.cuda_architecture),
                     "code for an architecture with the suffix `a` runs on no other");
  }
  return UnitBuilder(unit, target, tools).Build();
}

}  // namespace weft
