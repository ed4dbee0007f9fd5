// The PTX parser, and the analyses, rewrites and translation of what it accepts.

#include "absl/log/absl_check.h"
#include "core/footprint/footprint.h"
#include "server/compiler/analysis/call_graph.h"
#include "server/compiler/analysis/summarise.h"
#include "server/compiler/ptx/parser.h"
#include "server/compiler/ptx/printer.h"
#include "server/compiler/rewrite/batch.h"
#include "server/compiler/rewrite/instrument.h"
#include "server/compiler/rewrite/pin.h"
#include "server/compiler/rewrite/stage.h"
#include "server/compiler/translate/translate.h"
#include "tests/fuzz/fuzzer.h"

namespace weft::fuzz {

void Try(std::string_view input) {
  const ptx::Module module = ptx::Parse(input);
  ptx::PinArithmetic(input, module);
  const ptx::CallGraph call_graph(module);
  for (const ptx::Definition& definition : module.definitions) {
    const std::string printed = ptx::Print(definition);
    (void)ptx::TranslateToCpp(module, {{{.entry = std::string(ptx::NameOf(definition))}}});
    const absl::StatusOr<ptx::Closure> kernel = call_graph.ClosureOf(ptx::NameOf(definition));
    if (!kernel.ok() || kernel->entry != std::get_if<ptx::Function>(&definition)) continue;
    ABSL_CHECK_EQ(ptx::Print(ptx::Parse(printed)), printed);
    const Summary summary = ptx::Summarise(*kernel, std::nullopt);
    constexpr Relocation kFirst[] = {{}};
    FootprintsOf(
        summary,
        {.arguments = {input.substr(0, 64), kFirst}, .last = {31, 1, 0, 7, 2, 0}, .sizes = {4096}});
    if (!kernel->entry->parameters.empty()) {
      (void)ptx::Instrument(*kernel,
                            {.name = "own", .pointers = {{.is_checked = true}}, .has_checks = true},
                            /*module_allocates=*/false);
    }
    ptx::MakeStage(*kernel, {.prefix = "own_"}).IgnoreError();
    ptx::MakeBatchedEntry(*kernel, {.prefix = "own_"}).IgnoreError();
  }
}

}  // namespace weft::fuzz
