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
    source.headers.emplace(source.names.back(), source.texts.size());
    source.texts.push_back(CleanText(header.text));
    source.locations.push_back({header.file.empty() ? header.name : header.file, 1});
  }
  const Location& at = module.location;
  const Location location = {at.file.empty() ? absl::StrCat("module ", Number(id) + 1) : at.file,
                             std::max(at.line, 1U)};
  source.texts.insert(source.texts.end(), {source.options.directives, CleanText(module.content)});
  source.locations.resize(source.texts.size(), location);
  source.names.resize(source.texts.size());

  source.outline = OutlineOf(source.texts);
  std::vector<std::string_view> parts(source.texts.begin(), source.texts.end());
  parts.insert(parts.end(), source.names.begin(), source.names.end());
  parts.insert(parts.end(), source.options.cuda_flags.begin(), source.options.cuda_flags.end());
  std::string rest =
      absl::StrCat(source.options.standard, source.needs_nvcc, source.options.architecture);
  if (source.outline.knows_its_location) {
    for (const auto& [file, line] : source.locations) absl::StrAppend(&rest, file, ":", line, "\n");
  }
  parts.push_back(rest);
  source.digest = Digest(parts);
  return source;
}

std::optional<size_t> SourceModule::Resolve(const Token& token, size_t from) const {
  if (token.header().empty()) return std::nullopt;
  const std::filesystem::path header = token.header();
  const std::filesystem::path beside = std::filesystem::path(names[from]).parent_path() / header;
  auto found = headers.find((token.text[0] == '"' ? beside : header).lexically_normal().string());
  if (found == headers.end()) found = headers.find(header.lexically_normal().string());
  return found == headers.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace weft
