#include "server/compiler/rewrite/failure.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/substitute.h"
#include "server/compiler/rewrite/snippets.h"

namespace weft::ptx {
namespace {

constexpr std::string_view kStart = R"(
    .reg .pred weftc_failed, weftc_bad, weftc_test;
    .reg .b32 weftc_site, weftc_passes;
    .reg .b64 weftc_value, weftc_record, weftc_task, weftc_word, weftc_seen;
    setp.ne.u32 weftc_failed, 0, 0;
    mov.b32 weftc_site, 0;
    mov.b32 weftc_passes, 0;
    mov.b64 weftc_value, 0;)";

// A loop may never end on the zeros of a skipped load. But other threads may be waiting for this
// one, so it first goes on for a while.
constexpr std::string_view kBeforeJumpBack = R"(
    @weftc_failed add.u32 weftc_passes, weftc_passes, 1;
    setp.gt.u32 weftc_test, weftc_passes, 65536;
    @weftc_test bra weftc_before_exit;)";

// The record is in host memory, where an atomic is slow.
constexpr std::string_view kReport = R"(
    weftc_before_$0:
    @!weftc_failed bra weftc_$0;
    ld.global.cv.u64 weftc_seen, [weftc_record];
    setp.ne.u64 weftc_test, weftc_seen, 0;
    @weftc_test bra weftc_$0;
    cvt.u64.u32 weftc_word, weftc_site;
    shl.b64 weftc_word, weftc_word, 32;
    or.b64 weftc_word, weftc_word, weftc_task;
    atom.global.cas.b64 weftc_seen, [weftc_record], 0, weftc_word;
    setp.eq.u64 weftc_test, weftc_seen, 0;
    @weftc_test st.global.b64 [weftc_record+8], weftc_value;
    weftc_$0:
    $0;)";

}  // namespace

std::string NoteFailure(std::string_view site, std::string_view value) {
  return absl::Substitute(R"(
      not.pred weftc_test, weftc_failed;
      and.pred weftc_test, weftc_test, weftc_bad;
      selp.b32 weftc_site, $0, weftc_site, weftc_test;
      selp.b64 weftc_value, $1, weftc_value, weftc_test;
      or.pred weftc_failed, weftc_failed, weftc_bad;)",
                          site, value);
}

void ReportFailures(Function& function) {
  std::vector<Statement> body;
  AppendCode(kStart, body);
  absl::flat_hash_set<std::string> labels;
  bool exits = false;
  for (Statement& statement : function.body) {
    if (const auto* label = std::get_if<Label>(&statement)) labels.insert(label->name);
    auto* instruction = std::get_if<Instruction>(&statement);
    const std::string opcode = instruction == nullptr ? "" : instruction->opcode;
    const bool jumps_back = opcode == "bra" && labels.contains(instruction->operands[0].text);
    if (jumps_back) AppendCode(kBeforeJumpBack, body);
    if (opcode == "ret" || opcode == "exit")
      *instruction = {instruction->guard, "bra", {}, {{.text = "weftc_before_" + opcode}}};
    exits |= jumps_back || opcode == "exit";
    body.push_back(std::move(statement));
  }
  if (function.is_entry) AppendCode("weftc_before_exit:", body);
  AppendCode(absl::Substitute(kReport, "ret"), body);
  if (exits && !function.is_entry) AppendCode(absl::Substitute(kReport, "exit"), body);
  function.body = std::move(body);
}

}  // namespace weft::ptx
