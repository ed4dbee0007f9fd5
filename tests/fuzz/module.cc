// What weftd reads of a tenant's modules itself, outside the compiler's sandbox.

#include "server/compiler/elf.h"
#include "server/compiler/emit/unit_text.h"
#include "server/compiler/source/source_module.h"
#include "tests/fuzz/fuzzer.h"

namespace weft::fuzz {
namespace {

void ReadAsSource(std::string_view input) {
  const auto module = SourceModule::From({.content = std::string(input)}, ModuleId{});
  if (!module.ok()) return;
  absl::btree_set<std::string> roots = module->outline.kernels;
  for (const auto& [name, file] : module->outline.names) {
    if (name.size() % 2 == 0) roots.insert(name);
  }
  for (const Toolchain toolchain : {Toolchain::kHost, Toolchain::kNvrtc}) {
    UnitText(toolchain, /*on_cpu=*/true)
        .AppendModules({}, {{&*module, &*module}}, roots)
        .IgnoreError();
  }
}

}  // namespace

void Try(std::string_view input) {
  ReadAsSource(input);
  for (const ElfKind kind : {ElfKind::kSharedLibrary, ElfKind::kCubin}) {
    ReadElfSymbols(input, kind).IgnoreError();
  }
}

}  // namespace weft::fuzz
