#include "server/compiler/rewrite/batch.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "base/status_macros.h"
#include "server/compiler/ptx/parser.h"
#include "server/compiler/ptx/printer.h"
#include "server/compiler/rewrite/relocate.h"

namespace weft::ptx {
namespace {

// These are fetched together with the row's header. The assembler drops those that nothing uses.
constexpr uint32_t kMaxWordsInRegisters = 32;

constexpr std::string_view kFindRow = R"(
    .reg .u64 weft_row;
    .reg .u32 weft_number, weft_bytes, weft_blocks, weft_line;
    .reg .pred weft_test;
    ld.param.u64 weft_row, [weft_table];
    ld.param.u32 weft_bytes, [weft_row_bytes];
    and.b32 weft_line, weft_bytes, 1;
    sub.u32 weft_bytes, weft_bytes, weft_line;
    cvta.to.global.u64 weft_row, weft_row;
    mov.u32 weft_number, %ctaid.x;
    mad.wide.u32 weft_row, weft_number, weft_bytes, weft_row;
    ld.global.nc.v2.u32 {weft_grid_x, weft_grid_y}, [weft_row];
    ld.global.nc.v2.u32 {weft_grid_z, weft_blocks}, [weft_row+8];
    add.u64 weft_arguments, weft_row, 16;)";

// See kGuardedRows.
constexpr std::string_view kTestGuard = R"(
    setp.eq.u32 weft_test, weft_line, 0;
    @weft_test bra.uni weft_unguarded;
    mad.wide.u32 weft_row, weft_bytes, 1, weft_row;
    ld.global.nc.u64 weft_row, [weft_row+-8];
    ld.global.u64 weft_row, [weft_row];
    setp.eq.u64 weft_test, weft_row, 0;
    @weft_test ret;
    weft_unguarded:)";

// Only the blocks of a grid with several dimensions pay for dividing.
constexpr std::string_view kFindBlock = R"(
    mov.u32 weft_block_x, %ctaid.y;
    mov.u32 weft_block_y, 0;
    mov.u32 weft_block_z, 0;
    min.u32 weft_line, weft_grid_x, weft_blocks;
    setp.lt.u32 weft_test, weft_block_x, weft_line;
    @weft_test bra.uni weft_start;
    setp.ge.u32 weft_test, weft_block_x, weft_blocks;
    @weft_test ret;
    div.u32 weft_line, weft_block_x, weft_grid_x;
    rem.u32 weft_block_x, weft_block_x, weft_grid_x;
    rem.u32 weft_block_y, weft_line, weft_grid_y;
    div.u32 weft_block_z, weft_line, weft_grid_y;
    weft_start:)";

}  // namespace

absl::StatusOr<BatchedEntry> MakeBatchedEntry(const Closure& kernel,
                                              const VariantRequest& request) {
  WEFT_ASSIGN_OR_RETURN(Relocated relocated,
                        Relocate(kernel, {request.prefix, "global", kMaxWordsInRegisters,
                                          request.has_changing_constants}));
  const uint32_t words = std::min(relocated.argument_words, kMaxWordsInRegisters);
  std::string text = absl::StrCat(".visible .entry ", BatchedName(request.prefix),
                                  "(.param .u64 weft_table, .param .u32 weft_row_bytes) {",
                                  DeclareLaunchRegisters(words), kFindRow);
  for (uint32_t word = 0; word < words; ++word) {
    absl::SubstituteAndAppend(&text, "ld.global.nc.b64 weft_word$0, [weft_arguments+$1];", word,
                              8 * word);
  }
  auto entry =
      std::get<Function>(Parse(absl::StrCat(text, kTestGuard, kFindBlock, "}")).definitions[0]);
  entry.directives = kernel.entry->directives;
  std::ranges::move(relocated.body, std::back_inserter(entry.body));
  WEFT_RETURN_IF_ERROR(VerifyRewritten(entry, relocated));

  BatchedEntry batched;
  for (const Definition& need : relocated.needs) batched.definitions += Print(need);
  batched.definitions += Print(Definition(std::move(entry)));
  for (const Definition& external : relocated.externals)
    batched.externals.push_back(Print(external));
  return batched;
}

}  // namespace weft::ptx
