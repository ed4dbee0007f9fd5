#include "server/compiler/binary_module.h"

#include <algorithm>
#include <boost/core/demangle.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/digest.h"
#include "server/compiler/elf.h"
#include "server/compiler/files.h"
#include "server/compiler/record.h"
#include "server/protocol/compiler_messages.h"

namespace weft {
namespace {

std::string Squeeze(std::string_view name) {
  return absl::StrReplaceAll(
      absl::StripPrefix(name, "::"),
      {{"(anonymous namespace)::", ""}, {"unsigned int", "unsigned"}, {" ", ""}});
}

BinaryModule::Symbol MakeSymbol(std::string_view linker_name, uint64_t bytes) {
  BinaryModule::Symbol symbol{.name = std::string(linker_name), .bytes = bytes};
  symbol.cpp_name = symbol.name;
  if (!linker_name.starts_with("_Z")) return symbol;
  symbol.cpp_name = Squeeze(absl::StripPrefix(boost::core::demangle(symbol.name.c_str()), "void "));
  int depth = 0;
  symbol.cpp_name.erase(std::ranges::find_if(symbol.cpp_name,
                                             [&](char c) {
                                               depth += (c == '<') - (c == '>');
                                               return depth == 0 && c == '(';
                                             }),
                        symbol.cpp_name.end());
  return symbol;
}

struct PtxFiles {
  FileCache::File pinned;
  FileCache::File symbols;
};

absl::StatusOr<PtxFiles> FindOrRead(std::string_view ptx, const std::string& name,
                                    const CompileTools& tools) {
  PtxFiles files = {tools.cache.Find(name), tools.cache.Find(name + ".symbols")};
  if (files.pinned != nullptr && files.symbols != nullptr) return files;
  WEFT_ASSIGN_OR_RETURN(const auto scratch, tools.cache.MakeScratch());
  WEFT_RETURN_IF_ERROR(WriteWholeFile(scratch->path() / kUnitPtx, ptx));
  WEFT_ASSIGN_OR_RETURN(const auto outcome,
                        tools.runner.Build(Toolchain::kPtx, scratch->path(), {}, tools.deadline));
  if (!outcome.succeeded)
    return absl::InvalidArgumentError(absl::StripAsciiWhitespace(outcome.log));
  WEFT_ASSIGN_OR_RETURN(const std::string pinned, ReadWholeFile(scratch->path() / kUnitPtx));
  WEFT_ASSIGN_OR_RETURN(const std::string symbols, ReadWholeFile(scratch->path() / kUnitAnswer));
  WEFT_ASSIGN_OR_RETURN(files.pinned, tools.cache.Put(name, pinned));
  WEFT_ASSIGN_OR_RETURN(files.symbols, tools.cache.Put(name + ".symbols", symbols));
  return files;
}

absl::Status ReadPtx(BinaryModule& binary, const CompileTools& tools) {
  const std::string_view ptx = absl::StripPrefix(binary.content, "\xEF\xBB\xBF");
  WEFT_ASSIGN_OR_RETURN(const PtxFiles files, FindOrRead(ptx, binary.file_name, tools));
  WEFT_ASSIGN_OR_RETURN(std::string pinned, ReadWholeFile(*files.pinned));
  binary.pinned_ptx = std::make_shared<const std::string>(std::move(pinned));
  binary.content = *binary.pinned_ptx;
  WEFT_ASSIGN_OR_RETURN(const PtxSymbols symbols, ReadMessage<PtxSymbols>(*files.symbols));
  for (const std::string& name : symbols.kernels) binary.functions.push_back(MakeSymbol(name, 0));
  for (const auto& [name, bytes] : symbols.variables)
    binary.variables.push_back(MakeSymbol(name, bytes));
  return absl::OkStatus();
}

absl::Status ReadElf(BinaryModule& binary, ElfKind kind) {
  using enum ElfSymbol::Kind;
  WEFT_ASSIGN_OR_RETURN(const auto symbols, ReadElfSymbols(binary.content, kind));
  for (const ElfSymbol& symbol : symbols) {
    if (symbol.kind == (kind == ElfKind::kCubin ? kCudaKernel : kFunction)) {
      binary.functions.push_back(MakeSymbol(symbol.name, 0));
    } else if (kind == ElfKind::kCubin && symbol.kind == kVariable &&
               !IsCompilersVariable(symbol.name) && !symbol.name.starts_with('$')) {
      binary.variables.push_back(MakeSymbol(symbol.name, symbol.bytes));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BinaryModule> BinaryModule::From(const Module& module, const CompileTools* tools) {
  BinaryModule binary{.module = &module, .content = module.content};
  const bool is_ptx = module.kind == Module::Kind::kPtx;
  const bool is_cubin = module.kind == Module::Kind::kCubin;
  binary.file_name = is_ptx ? DigestOf(kRecordFormat, binary.content) + ".ptx"
                            : DigestOf(binary.content) + (is_cubin ? ".cubin" : ".so");
  const absl::Status status =
      is_ptx ? ReadPtx(binary, *tools)
             : ReadElf(binary, is_cubin ? ElfKind::kCubin : ElfKind::kSharedLibrary);
  if (!status.ok()) {
    return MakeError(status.code(), {.location = module.location}, status.message());
  }
  return binary;
}

std::vector<const BinaryModule::Symbol*> BinaryModule::Find(const std::vector<Symbol>& symbols,
                                                            std::string_view name) {
  const std::string cpp_name = Squeeze(name);
  std::vector<const Symbol*> found;
  for (const Symbol& symbol : symbols) {
    if (symbol.name == name) return {&symbol};
    if (symbol.cpp_name == cpp_name) found.push_back(&symbol);
  }
  return found;
}

}  // namespace weft
