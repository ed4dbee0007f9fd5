// Barriers, and the operations of a warp.
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "server/compiler/translate/instructions.h"

namespace weft::ptx {
namespace {

std::string WriteBarrier(const Instruction& instruction, Operands& operands) {
  // On the CPU each block is a cluster by itself.
  if (instruction.Has("cluster"))
    return instruction.Has("wait") ? "Barrier(thread, {0, 0, false, true}); " : "";
  const bool reduces = instruction.Has("red");
  TypesOf(instruction, reduces ? 1 : 0, "cta warp sync aligned arrive red popc and or", operands);
  if (instruction.Has("warp")) {
    return absl::StrCat("InWarp(thread, ", operands.Read(0, kU32), ", nullptr); ");
  }
  const size_t first = reduces ? 1 : 0;
  const size_t count = instruction.operands.size();
  const std::string call = absl::Substitute(
      "Barrier(thread, {$0 % kBarriers, $1, $2, $3})", operands.Read(first, kU32),
      count > 2 * first + 1 ? operands.Read(first + 1, kU32) : "0",
      !reduces ? "false"
               : (instruction.Has("and") ? "!" : "") + operands.Read(count - 1, kPredicate),
      !instruction.Has("arrive"));
  if (!reduces) return call + "; ";
  if (instruction.Has("popc")) return operands.Write(operands.at(0), kU32, call + ".in_favour");
  return operands.Write(operands.at(0), kPredicate,
                        call + (instruction.Has("and") ? ".in_favour == 0" : ".in_favour != 0"));
}

// For a call that returns a WithPredicate.
std::string WriteBoth(std::string_view call, Operands& operands) {
  const Operand& to = operands.at(0);
  if (to.kind != Operand::Kind::kPair)
    return operands.Write(to, kU32, absl::StrCat(call, ".value"));
  return absl::StrCat("{ const WithPredicate both = ", call, "; ",
                      operands.Write(to.items[0], kU32, "both.value"),
                      operands.Write(to.items[1], kPredicate, "both.predicate"), "}");
}

std::string WriteWarpOperation(const Instruction& instruction, Operands& operands) {
  const std::string& opcode = instruction.opcode;
  const std::string_view modes = opcode == "shfl"    ? "up down bfly idx"
                                 : opcode == "vote"  ? "all any uni ballot"
                                 : opcode == "match" ? "all any"
                                                     : "add min max and or xor";
  const std::string mode = Capitalised(ModifierIn(instruction, modes));
  const CppType type = TypesOf(instruction, 1, absl::StrCat(modes, " sync"), operands)[0];
  if (mode.empty() || !instruction.Has("sync") || type.is_float) return operands.Refuse();
  const std::string value = operands.Read(1, opcode == "vote" ? kPredicate : type);
  const std::string mask = operands.Read(opcode == "shfl" ? 4 : 2, kU32);
  if (opcode == "shfl") {
    return WriteBoth(absl::Substitute("Shfl(thread, Shuffle::k$0, $1, $2, $3, $4)", mode, value,
                                      operands.Read(2, kU32), operands.Read(3, kU32), mask),
                     operands);
  }
  if (opcode == "redux") {
    return operands.Write(operands.at(0), kU32,
                          absl::Substitute("InWarp(thread, $0, Reduce<$1, $2<0>>, $3)", mask,
                                           type.name, mode, value));
  }
  const std::string call =
      absl::Substitute("$0$1(thread, $2, $3)", Capitalised(opcode), mode, value, mask);
  if (opcode == "match" && mode == "All") return WriteBoth(call, operands);
  return operands.Write(operands.at(0), opcode == "vote" ? type : kU32, call);
}

std::string WriteMemoryBarrier(const Instruction& instruction, Operands& operands) {
  TypesOf(instruction, 1,
          "async mbarrier init inval arrive arrive_drop noComplete noinc test_wait try_wait parity "
          "shared shared::cta release acquire relaxed cta",
          operands);
  const bool has_result =
      instruction.opcode != "cp" && ModifierIn(instruction, "init inval").empty();
  const std::string barrier =
      absl::StrCat("((MemoryBarrier*)",
                   operands.Pointer(operands.at(has_result ? 1 : 0),
                                    !ModifierIn(instruction, "shared shared::cta").empty()),
                   ")->");
  // The copies that such an arrival waits for are done, so it counts only if it wasn't expected.
  if (instruction.opcode == "cp")
    return instruction.Has("noinc") ? barrier + "Arrive(1, false); " : "";
  if (instruction.Has("inval")) return "";
  if (instruction.Has("init"))
    return absl::StrCat(barrier, "Start(", operands.Read(1, kU32), "); ");
  if (!ModifierIn(instruction, "test_wait try_wait").empty()) {
    return operands.Write(
        operands.at(0), kPredicate,
        absl::StrCat(barrier, "HasEnded(thread, ",
                     operands.Read(2, instruction.Has("parity") ? kU32 : kU64), ")"));
  }
  return operands.Write(
      operands.at(0), kU64,
      absl::Substitute("$0Arrive($1, $2)", barrier,
                       instruction.operands.size() > 2 ? operands.Read(2, kU32) : "1",
                       instruction.Has("arrive_drop")));
}

}  // namespace

Statements WriteSynchronisation(const Instruction& instruction, Operands& operands) {
  const std::string& opcode = instruction.opcode;
  if (IsIn(opcode, "bar barrier")) return WriteBarrier(instruction, operands);
  if (IsIn(opcode, "shfl vote match redux")) return WriteWarpOperation(instruction, operands);
  if (opcode == "mbarrier" || instruction.Has("mbarrier"))
    return WriteMemoryBarrier(instruction, operands);
  if (opcode == "activemask") {
    return operands.Write(operands.at(0), kU32,
                          absl::StrCat("Converge(thread, ", operands.NextSite(), "U)"));
  }
  if (opcode == "nanosleep") return "Poll(thread); ";
  // Launches never overlap on the CPU.
  if (IsIn(opcode, "griddepcontrol pmevent")) return "";
  return std::nullopt;
}

}  // namespace weft::ptx
