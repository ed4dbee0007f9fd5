#include "server/compiler/module_set.h"

#include <algorithm>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace weft {
namespace {

constexpr size_t kMaxNamesListed = 12;

template <typename T>
void SortUnique(std::vector<T>& values) {
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());
}

std::string ListNames(std::vector<std::string> names) {
  SortUnique(names);
  if (names.size() > kMaxNamesListed) {
    names.resize(kMaxNamesListed);
    names.emplace_back("...");
  }
  return absl::StrJoin(names, ", ");
}

std::string Describe(const ModuleSet::Origin& origin) {
  if (const auto* sources = std::get_if<ModuleSet::Sources>(&origin)) {
    return absl::StrCat(sources->front()->location().file, ":", sources->front()->location().line);
  }
  const auto& [binary, function] = std::get<ModuleSet::Precompiled>(origin);
  const std::string& file = binary->module->location.file;
  return absl::StrCat(function->name, file.empty() ? "" : " in ", file);
}

absl::StatusOr<ModuleSet::Origin> TheOnlyOne(const std::vector<ModuleSet::Origin>& found,
                                             const Kernel& kernel, std::string_view name) {
  if (found.size() == 1) return found[0];
  std::vector<std::string> places;
  std::ranges::transform(found, std::back_inserter(places), Describe);
  return KernelError(kernel,
                     absl::StrCat("\"", name, "\" is ambiguous: it may be ", ListNames(places)),
                     "rename all but one, or put them in namespaces");
}

// Adds the matches, and the names of all the functions.
void SearchBinaries(const std::vector<const BinaryModule*>& binaries, bool libraries,
                    std::string_view name, std::vector<ModuleSet::Origin>& found,
                    std::vector<std::string>& known) {
  for (const BinaryModule* binary : binaries) {
    if ((binary->module->kind == Module::Kind::kLibrary) != libraries) continue;
    for (const BinaryModule::Symbol* function : BinaryModule::Find(binary->functions, name)) {
      found.emplace_back(ModuleSet::Precompiled{binary, function});
    }
    for (const auto& function : binary->functions) known.push_back(function.cpp_name);
  }
}

}  // namespace

absl::StatusOr<ModuleSet> ModuleSet::Of(const Graph& graph, const CompileTools* tools) {
  ModuleSet set;
  // The scopes point into these vectors, so they must not reallocate.
  set.sources_.reserve(graph.modules.size());
  set.binaries_.reserve(graph.modules.size());
  using Loaded = std::variant<const SourceModule*, const BinaryModule*>;
  IdVector<ModuleId, Loaded> loaded;
  absl::flat_hash_map<std::string, Loaded> by_content;
  for (const Module& module : graph.modules) {
    if (module.kind == Module::Kind::kSource || module.kind == Module::Kind::kNvccSource) {
      WEFT_ASSIGN_OR_RETURN(set.sources_.emplace_back(),
                            SourceModule::From(module, loaded.NextId()));
      set.sources_.back().is_unchecked = module.is_unchecked;
      loaded.Add(by_content
                     .emplace(absl::StrCat(set.sources_.back().digest, module.is_unchecked),
                              &set.sources_.back())
                     .first->second);
    } else {
      WEFT_ASSIGN_OR_RETURN(set.binaries_.emplace_back(), BinaryModule::From(module, tools));
      const BinaryModule& binary = set.binaries_.back();
      loaded.Add(by_content.emplace(absl::StrCat(binary.file_name, module.is_unchecked), &binary)
                     .first->second);
    }
  }
  for (const std::vector<ModuleId>& ids : graph.scopes) {
    Scope& scope = set.scopes_.emplace_back();
    for (const ModuleId id : ids) {
      std::visit(Overloaded{[&](const SourceModule* module) { scope.sources.push_back(module); },
                            [&](const BinaryModule* module) { scope.binaries.push_back(module); }},
                 loaded[id]);
    }
    SortUnique(scope.sources);
    SortUnique(scope.binaries);
  }
  if (set.scopes_.empty()) set.scopes_.emplace_back();
  return set;
}

absl::StatusOr<ModuleSet::Origin> ModuleSet::OriginOf(const Kernel& kernel,
                                                      const Mentions& mentions) const {
  const Scope& scope = scopes_[kernel.scope];
  if (std::holds_alternative<GlobalKernel>(kernel.code)) return FindKernel(scope, kernel);
  if (std::holds_alternative<CaptureFunction>(kernel.code)) {
    return FindCaptureFunction(scope, kernel);
  }
  return Mentioned(scope, mentions);
}

// Every declaration of a name is needed, as it may be an overload. But of the modules that have it
// from the same header one is enough, and the second pass prefers one that is already chosen.
ModuleSet::Sources ModuleSet::Mentioned(const Scope& scope, const Mentions& mentions) {
  absl::btree_set<const SourceModule*> chosen;
  std::vector<Sources> choices;
  for (const std::string& name : mentions.names) {
    absl::btree_map<size_t, Sources> by_file;
    for (const SourceModule* module : scope.sources) {
      const auto declared = module->outline.names.find(name);
      if (declared != module->outline.names.end()) by_file[declared->second].push_back(module);
    }
    for (auto& [file, modules] : by_file) {
      if (modules.size() == 1) chosen.insert(modules[0]);
      choices.push_back(std::move(modules));
    }
  }
  for (const Sources& choice : choices) {
    if (std::ranges::none_of(choice, [&](auto* module) { return chosen.contains(module); })) {
      chosen.insert(choice[0]);
    }
  }
  return {chosen.begin(), chosen.end()};
}

absl::StatusOr<ModuleSet::Origin> ModuleSet::FindKernel(const Scope& scope, const Kernel& kernel) {
  const std::string& name = std::get<GlobalKernel>(kernel.code).name;
  const std::string squeezed = absl::StrReplaceAll(name.substr(0, name.find('<')), {{" ", ""}});
  const std::string qualified(absl::StripPrefix(squeezed, "::"));
  const std::string last = qualified.substr(qualified.rfind(':') + 1);

  std::vector<Origin> found;
  std::vector<std::string> known;
  SearchBinaries(scope.binaries, /*libraries=*/false, name, found, known);
  // Tries the signs that a module has the kernel, from the surest to the weakest.
  for (int doubt = 0; doubt < 3; ++doubt) {
    for (const SourceModule* module : scope.sources) {
      const Outline& outline = module->outline;
      const auto ends_so = [&](const std::string& other) { return other.ends_with("::" + last); };
      const bool may_have_it = doubt == 0 ? outline.kernels.contains(qualified)
                               : doubt == 1
                                   ? outline.macro_made_names.contains(last) ||
                                         std::ranges::any_of(outline.kernels, ends_so)
                                   : outline.pastes_kernel_names && !outline.names.contains(last);
      if (may_have_it) found.emplace_back(Sources{module});
      known.insert(known.end(), outline.kernels.begin(), outline.kernels.end());
    }
    if (!found.empty()) return TheOnlyOne(found, kernel, name);
  }
  return KernelError(kernel, absl::StrCat("no module has a __global__ function \"", name, "\""),
                     known.empty() ? "list the file that defines it under `modules`"
                                   : "the modules have " + ListNames(known));
}

absl::StatusOr<ModuleSet::Origin> ModuleSet::FindCaptureFunction(const Scope& scope,
                                                                 const Kernel& kernel) {
  const std::string& name = std::get<CaptureFunction>(kernel.code).name;
  std::vector<Origin> found;
  std::vector<std::string> known;
  SearchBinaries(scope.binaries, /*libraries=*/true, name, found, known);
  if (!found.empty()) return TheOnlyOne(found, kernel, name);
  return KernelError(kernel, absl::StrCat("no library module exports a function \"", name, "\""),
                     "list its shared library under `modules`, and declare it extern \"C\"");
}

}  // namespace weft
