#include "server/compiler/emit/inline_ptx.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace weft {

std::string PtxLiteral(std::string_view ptx) {
  return absl::StrCat("\"", absl::CEscape(absl::StrReplaceAll(ptx, {{"%", "%%"}})), "\"");
}

// NVRTC ignores an asm outside of functions, so this one ends its own, and then starts another.
std::string DefineInPtx(std::string_view definitions) {
  return absl::StrCat("extern \"C\" __global__ void weft_definitions() { asm volatile(",
                      PtxLiteral(absl::StrCat("ret; }\n", definitions, "\n.func weft_nothing() {")),
                      " :: \"n\"(0)); }\n");
}

bool IsOfDefineInPtx(std::string_view function) {
  return function == "weft_definitions" || function == "weft_nothing";
}

// A block has 65,536 registers, in four equal files, and a thread takes them 8 at a time.
uint32_t ThreadsThatFit(std::string_view entry, std::string_view assembler_log) {
  constexpr uint32_t kMaxBlockThreads = 1024;
  constexpr std::string_view kUsed = "Used ";
  const size_t at = assembler_log.find(kUsed, assembler_log.find(absl::StrCat("'", entry, "'")));
  if (at == std::string_view::npos) return 0;
  const std::string_view rest = assembler_log.substr(at + kUsed.size());
  uint32_t registers = 0;
  if (!absl::SimpleAtoi(rest.substr(0, rest.find(' ')), &registers)) return 0;
  const uint32_t warps_a_file = 16384 / (32 * std::max(8U, (registers + 7) / 8 * 8));
  return std::min(kMaxBlockThreads, 4 * 32 * warps_a_file);
}

}  // namespace weft
