#include "server/compiler/source/source_module.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "base/digest.h"
#include "server/compiler/source/tokens.h"

namespace weft {

absl::StatusOr<SourceModule> SourceModule::From(const Module& module, ModuleId id) {
  SourceModule source{.needs_nvcc = module.kind == Module::Kind::kNvccSource};
  WEFT_ASSIGN_OR_RETURN(source.options, CheckOptions(module));
  for (const Module::Header& header : module.headers) {
    source.names.push_back(std::filesystem::path(header.name).lexically_normal());
    source.texts.push_back(CleanText(header.text));
    source.locations.push_back({header.file.empty() ? header.name : header.file, 1});
  }
  const Location& at = module.location;
  source.names.emplace_back();
  source.texts.push_back(CleanText(module.content));
  source.locations.push_back(
      {at.file.empty() ? absl::StrCat("module ", Number(id) + 1) : at.file, std::max(at.line, 1U)});

  source.texts.push_back(source.options.directives);
  source.outline = OutlineOf(source.texts);
  std::vector<std::string_view> parts(source.texts.begin(), source.texts.end());
  parts.insert(parts.end(), source.names.begin(), source.names.end());
  parts.insert(parts.end(), source.options.cuda_flags.begin(), source.options.cuda_flags.end());
  std::string rest = absl::StrCat(source.options.standard, source.needs_nvcc);
  if (source.outline.knows_its_location) {
    for (const auto& [file, line] : source.locations) absl::StrAppend(&rest, file, ":", line, "\n");
  }
  parts.push_back(rest);
  source.digest = Digest(parts);
  source.texts.pop_back();
  return source;
}

}  // namespace weft
