#include "server/compiler/binary_module.h"

#include <algorithm>
#include <boost/core/demangle.hpp>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/digest.h"
#include "server/compiler/ptx/elf.h"
#include "server/compiler/ptx/ptx.h"
#include "server/compiler/ptx/rounding.h"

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

absl::Status ReadPtx(BinaryModule& binary) {
  binary.content = absl::StripPrefix(binary.content, "\xEF\xBB\xBF");
  if (!binary.content.contains(".version")) {
    return absl::InvalidArgumentError("this is not PTX: it has no .version");
  }
  binary.pinned_ptx = std::make_shared<const std::string>(PinRounding(binary.content));
  binary.content = *binary.pinned_ptx;
  const Ptx ptx(binary.content);
  for (const auto& [name, definition] : ptx.definitions()) {
    using enum Ptx::Definition::Kind;
    if (definition.kind == kFunction || IsCompilersVariable(name)) continue;
    (definition.kind == kKernel ? binary.functions : binary.variables)
        .push_back(MakeSymbol(name, definition.bytes));
  }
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

absl::StatusOr<BinaryModule> BinaryModule::From(const Module& module) {
  BinaryModule binary{.module = &module, .content = module.content};
  const bool is_ptx = module.kind == Module::Kind::kPtx;
  const bool is_cubin = module.kind == Module::Kind::kCubin;
  const absl::Status status =
      is_ptx ? ReadPtx(binary)
             : ReadElf(binary, is_cubin ? ElfKind::kCubin : ElfKind::kSharedLibrary);
  if (!status.ok()) {
    return MakeError(status.code(), {.location = module.location}, status.message());
  }
  binary.file_name = DigestOf(binary.content) + (is_ptx ? ".ptx" : is_cubin ? ".cubin" : ".so");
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
