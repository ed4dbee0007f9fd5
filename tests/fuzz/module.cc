// What weftd reads of a tenant's modules itself, outside the compiler's sandbox.

#include "server/compiler/emit/unit_text.h"
#include "server/compiler/ptx/elf.h"
#include "server/compiler/ptx/ptx.h"
#include "server/compiler/ptx/rounding.h"
#include "server/compiler/source/simple_code.h"
#include "server/compiler/source/source_module.h"
#include "tests/fuzz/fuzzer.h"

namespace weft::fuzz {
namespace {

void ReadAsSource(std::string_view input) {
  const auto module = SourceModule::From({.content = std::string(input)}, ModuleId{});
  if (!module.ok()) return;
  MacroNames macros;
  AddMacrosOf(*module, macros);
  ExamineModule(*module);
  for (const Toolchain toolchain : {Toolchain::kHost, Toolchain::kNvrtc}) {
    UnitText(toolchain).AppendModule(*module).IgnoreError();
  }
}

void ReadAsPtx(std::string_view input) {
  const Ptx ptx(input);
  for (const auto& [name, definition] : ptx.definitions()) {
    if (definition.kind != Ptx::Definition::Kind::kKernel) continue;
    ptx.IsBlindToLaunch(name);
    for (const bool batched : {false, true}) DescribeRounding(ptx, name, batched);
  }
}

}  // namespace

void Try(std::string_view input) {
  ReadAsSource(input);
  ReadAsPtx(input);
  for (const ElfKind kind : {ElfKind::kSharedLibrary, ElfKind::kCubin}) {
    ReadElfSymbols(input, kind).IgnoreError();
  }
}

}  // namespace weft::fuzz
