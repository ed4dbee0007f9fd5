// Loads, stores, atomics, fences and copies.
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "server/compiler/translate/instructions.h"

namespace weft::ptx {
namespace {

constexpr std::string_view kShared = "shared shared::cta";
constexpr std::string_view kSpacesAndOrders =
    "global const local param param::entry param::func shared shared::cta "
    "weak volatile relaxed acquire release acq_rel mmio cta gpu sys ";

std::string PointerAt(size_t position, const Instruction& instruction, Operands& operands) {
  return operands.Pointer(operands.at(position), !ModifierIn(instruction, kShared).empty());
}

std::string WriteLoadOrStore(const Instruction& instruction, Operands& operands) {
  const bool stores = instruction.opcode == "st";
  const CppType type =
      TypesOf(instruction, 1, absl::StrCat(kSpacesAndOrders, "v2 v4 v8 nc ca cg cs lu cv wb wt"),
              operands)[0];
  const Operand& value = operands.at(stores ? 1 : 0);
  const std::span items =
      value.kind == Operand::Kind::kVector ? std::span(value.items) : std::span(&value, 1);
  // Code that waits for another block may read with .cg or .cv, so those can't leave a loop.
  const bool is_atomic = !ModifierIn(instruction, "volatile relaxed acquire release cg cv").empty();
  std::string text = absl::Substitute("{ $0* const at = ($0*)$1; ", type.name,
                                      PointerAt(stores ? 0 : 1, instruction, operands));
  for (size_t at = 0; at < items.size(); ++at) {
    text += stores
                ? absl::Substitute(is_atomic ? "StoreAtomically(at + $0, $1); " : "at[$0] = $1; ",
                                   at, operands.Read(items[at], type))
                : operands.Write(
                      items[at], type,
                      absl::Substitute(is_atomic ? "LoadAtomically(at + $0)" : "at[$0]", at));
  }
  text += "} ";

  // Code that counts on a warp moving in lockstep has volatile accesses, so the lanes meet at each.
  if (instruction.Has("volatile") && !instruction.Has("local")) {
    const auto meet = [&] {
      return absl::StrCat("Converge(thread, ", operands.NextSite(), "U); ");
    };
    text.insert(0, meet());
    return stores ? text + meet() : text;
  }
  return stores || ModifierIn(instruction, "relaxed acquire").empty() ? text
                                                                      : "Poll(thread); " + text;
}

std::string WriteAtomic(const Instruction& instruction, Operands& operands) {
  const std::string_view operation =
      ModifierIn(instruction, "add min max and or xor inc dec exch cas");
  const CppType type =
      TypesOf(instruction, 1, absl::StrCat(kSpacesAndOrders, "noftz ", operation), operands)[0];
  if (operation.empty() || type.bits > 64) return operands.Refuse();
  const size_t address = instruction.opcode == "atom" ? 1 : 0;
  const bool in_block = !ModifierIn(instruction, kShared).empty();
  const std::string pointer =
      absl::StrCat("(", type.name, "*)", PointerAt(address, instruction, operands));
  std::vector<std::string> arguments = {"old", operands.Read(address + 1, type)};
  if (operation == "cas") arguments.push_back(operands.Read(address + 2, type));

  // In global memory a GPU flushes the subnormal numbers of an f32 sum.
  const std::string function =
      absl::StrCat(Capitalised(operation),
                   operation == "add" && type.name == "F32" && !in_block ? "<kFtz>" : "<0>");
  const std::string call =
      operation == "add" && !type.is_float && !in_block
          ? absl::Substitute("__atomic_fetch_add($0, $1, __ATOMIC_SEQ_CST)", pointer, arguments[1])
          : absl::Substitute("$0($1, [&]($2 old) { return $3; })",
                             in_block ? "AtomInBlock" : "Atom", pointer, type.name,
                             Apply(function, type, arguments));
  return address == 0 ? call + "; " : "Poll(thread); " + operands.Write(operands.at(0), type, call);
}

// A copy is done at once, so there is nothing to wait for.
std::string WriteCopy(const Instruction& instruction, Operands& operands) {
  TypesOf(instruction, 0, "async ca cg shared shared::cta global commit_group wait_group wait_all",
          operands);
  if (!instruction.Has("global")) return "";
  const std::string bytes = operands.Read(2, kU32);
  std::string read = bytes;
  if (instruction.operands.size() > (instruction.Has("L2::cache_hint") ? 4 : 3)) {
    read = operands.IsRegister(operands.at(3), 1)
               ? absl::StrCat(operands.Read(3, kPredicate), " ? 0 : ", bytes)
               : operands.Read(3, kU32);
  }
  return absl::Substitute("CopyBytes($0, $1, $2, $3); ", operands.Pointer(operands.at(0), true),
                          operands.Pointer(operands.at(1), false), bytes, read);
}

}  // namespace

Statements WriteMemoryAccess(const Instruction& instruction, Operands& operands) {
  const std::string& opcode = instruction.opcode;
  if (IsIn(opcode, "ld ldu st")) return WriteLoadOrStore(instruction, operands);
  if (IsIn(opcode, "atom red")) return WriteAtomic(instruction, operands);
  if (opcode == "cp" && !instruction.Has("mbarrier")) return WriteCopy(instruction, operands);
  if (IsIn(opcode, "membar fence")) return "Fence(); ";
  if (IsIn(opcode, "prefetch prefetchu applypriority discard")) return "";
  if (opcode == "createpolicy") return operands.Write(operands.at(0), kU64, "0");
  return std::nullopt;
}

}  // namespace weft::ptx
