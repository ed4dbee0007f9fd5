#include "server/compiler/front_end.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/digest.h"
#include "server/compiler/files.h"
#include "server/compiler/prelude.h"

namespace weft {
namespace {

absl::StatusOr<FrontEnd::Output> Run(const UnitText& text,
                                     const std::vector<std::string>& expressions,
                                     const std::vector<std::string>& flags,
                                     const CompileTools& tools) {
  WEFT_ASSIGN_OR_RETURN(const auto scratch, tools.cache.MakeScratch());
  const std::filesystem::path& directory = scratch->path();
  for (const EmbeddedFile& file : PreludeFiles()) {
    if (!file.name.contains("/translated/"))
      WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / file.name, file.content));
  }
  for (const auto& [name, content] : text.headers()) {
    WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / name, content));
  }
  WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / kUnitSource, text.source()));
  WEFT_RETURN_IF_ERROR(
      WriteWholeFile(directory / kUnitExpressions, absl::StrJoin(expressions, "\n")));

  WEFT_ASSIGN_OR_RETURN(auto outcome,
                        tools.runner.Build(text.toolchain(), directory, flags, tools.deadline));
  FrontEnd::Output output = {outcome.succeeded, std::move(outcome.log)};
  if (!outcome.succeeded) return output;
  WEFT_ASSIGN_OR_RETURN(output.binary, ReadWholeFile(directory / kUnitBinary));
  if (text.toolchain() == Toolchain::kHost) return output;
  WEFT_ASSIGN_OR_RETURN(output.ptx, ReadWholeFile(directory / kUnitPtx));
  WEFT_ASSIGN_OR_RETURN(const std::string names, ReadWholeFile(directory / kUnitNames));
  output.names = absl::StrSplit(names, '\n');
  output.names.resize(expressions.size());
  return output;
}

}  // namespace

absl::StatusOr<FrontEnd::Output> FrontEnd::Compile(const UnitText& text,
                                                   const std::vector<std::string>& expressions,
                                                   const std::vector<std::string>& flags,
                                                   const CompileTools& tools) {
  if (expressions.empty()) return Run(text, expressions, flags, tools);
  std::vector<std::string_view> parts = {text.source()};
  parts.insert(parts.end(), flags.begin(), flags.end());
  for (const auto& [name, content] : text.headers()) parts.push_back(content);
  const std::string key = Digest(parts);
  {
    const absl::MutexLock lock(mutex_);
    if (const auto found = outputs_.find(key); found != outputs_.end()) return found->second;
  }
  WEFT_ASSIGN_OR_RETURN(Output output, Run(text, expressions, flags, tools));
  const absl::MutexLock lock(mutex_);
  return outputs_[key] = std::move(output);
}

}  // namespace weft
