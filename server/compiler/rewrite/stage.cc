#include "server/compiler/rewrite/stage.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "base/status_macros.h"
#include "server/compiler/analysis/control_flow.h"
#include "server/compiler/analysis/launch_bounds.h"
#include "server/compiler/analysis/threads.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/parser.h"
#include "server/compiler/ptx/printer.h"
#include "server/compiler/rewrite/relocate.h"

namespace weft::ptx {
namespace {

// Longer code would slow the compilation of its kernel group, and runs for too long to gain much.
constexpr size_t kMaxInstructions = 2000;
constexpr uint32_t kWordsInRegisters = 8;

absl::Status CheckInstructions(const Closure& kernel) {
  size_t count = 0;
  bool is_movable = true;
  kernel.ForEachFunction([&](const Function& function) {
    function.ForEachInstruction([&](const Instruction& instruction) {
      ++count;
      const std::optional<Role> role = RoleOf(instruction);
      is_movable &= role != Role::kReadOnlyCache && role != Role::kResources;
    });
  });
  if (count > kMaxInstructions) return absl::FailedPreconditionError("it is too long");
  return is_movable ? absl::OkStatus()
                    : absl::FailedPreconditionError("it reads textures, or manages its own stack");
}

void MakeLoadsCoherent(Function& function) {
  function.ForEachInstruction([](Instruction& instruction) {
    if (instruction.opcode == "ld") std::erase(instruction.modifiers, "nc");
  });
}

}  // namespace

absl::StatusOr<StageCode> MakeStage(const Closure& kernel, const VariantRequest& request) {
  WEFT_RETURN_IF_ERROR(CheckInstructions(kernel));
  WEFT_ASSIGN_OR_RETURN(Relocated relocated,
                        Relocate(kernel, {request.prefix, "shared", kWordsInRegisters,
                                          request.has_changing_constants}));
  // A chain's stages are too short to pay for storing that.
  if (relocated.shares_its_place) return absl::FailedPreconditionError("a function reads %ctaid");
  const ControlFlow flow(*kernel.entry);
  const auto is_function = [](const Definition* need) {
    return std::holds_alternative<Function>(*need);
  };
  StageCode code = {
      .shared_bytes = static_cast<uint32_t>(std::min<uint64_t>(SharedBytesOf(kernel), INT32_MAX)),
      .max_threads = MaxThreadsOf(*kernel.entry),
      .required_block = RequiredBlockOf(*kernel.entry),
      .may_loop = MayGoOn(kernel, flow),
      .loops_or_calls = flow.HasLoop() || std::ranges::any_of(kernel.needs, is_function)};

  Function piece = {.name = kernel.entry->name,
                    .body = ParseStatements(DeclareLaunchRegisters(kWordsInRegisters))};
  const size_t declarations = piece.body.size();
  piece.body.emplace_back(OpenScope{});
  std::ranges::move(relocated.body, std::back_inserter(piece.body));
  piece.ForEachInstruction([](Instruction& instruction) {
    if (RoleOf(instruction) != Role::kEnd) return;
    instruction = {instruction.guard, "bra", {}, {{.text = "weft_end"}}};
  });
  // A shuffle waits for every lane that hasn't ended, so a lane that returned before it must not
  // stand waiting at the barrier behind the piece.
  std::ranges::move(ParseStatements(code.may_loop ? "weft_end:" : "weft_end: exit;"),
                    std::back_inserter(piece.body));
  piece.body.emplace_back(CloseScope{});
  MakeLoadsCoherent(piece);
  for (Definition& need : relocated.needs) {
    if (auto* function = std::get_if<Function>(&need)) MakeLoadsCoherent(*function);
  }
  WEFT_RETURN_IF_ERROR(VerifyRewritten(piece, relocated));

  code.body = Print(std::span(piece.body).subspan(declarations));
  for (const Definition& need : relocated.needs) code.declarations += Print(need);
  for (const Definition& external : relocated.externals) code.externals.push_back(Print(external));
  return code;
}

}  // namespace weft::ptx
