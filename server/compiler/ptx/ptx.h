// Scans PTX text as words, without parsing it, to answer questions about compiled kernels.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"

namespace weft {

// The functions and variables of a PTX text, which must outlive this.
class Ptx {
 public:
  struct Definition {
    enum class Kind : uint8_t { kKernel, kFunction, kGlobalVariable, kConstantVariable };

    Kind kind;
    uint64_t bytes = 0;  // Of a variable.
    std::vector<std::string_view> words;
  };

  explicit Ptx(std::string_view text);

  const absl::btree_map<std::string_view, Definition>& definitions() const { return definitions_; }

  // True if neither a batched entry nor anything that it calls can tell that it shares its launch.
  bool IsBlindToLaunch(std::string_view entry) const;

  // Whether an entry, or anything that it calls, uses a variable of this kind.
  bool Uses(std::string_view entry, Definition::Kind kind) const;

  // An entry, and then all the functions and variables that it uses.
  std::vector<const Definition*> Reachable(std::string_view entry) const;

  // Whether a kernel has a directive, such as ".explicitcluster".
  bool Has(std::string_view entry, std::string_view directive) const;

 private:
  void Define(std::vector<std::string_view> words);

  absl::btree_map<std::string_view, Definition> definitions_;
};

// The words and other characters of a PTX text, without its comments and strings.
std::vector<std::string_view> PtxWords(std::string_view text);
bool IsPtxIdentifier(std::string_view word);
// Of a declaration such as `.shared .b8 name[16]` or `.param .v2 .f32 name`.
uint64_t PtxVariableBytes(std::span<const std::string_view> words);
// Whether code with this word can tell the launch that it is in from another.
bool RevealsLaunch(std::string_view word);

// The largest block that an entry has the registers for; 0 if the assembler's log doesn't say.
uint32_t MaxThreadsOf(std::string_view entry, std::string_view ptxas_log);

// Whether a variable is one that the compiler made, such as a string's text.
bool IsCompilersVariable(std::string_view name);

}  // namespace weft
