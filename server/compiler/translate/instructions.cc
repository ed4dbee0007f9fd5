#include "server/compiler/translate/instructions.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace weft::ptx {

bool IsIn(std::string_view word, std::string_view list) {
  const auto words = absl::StrSplit(list, ' ', absl::SkipEmpty());
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::string_view ModifierIn(const Instruction& instruction, std::string_view list) {
  for (const std::string& modifier : instruction.modifiers) {
    if (IsIn(modifier, list)) return modifier;
  }
  return "";
}

std::vector<CppType> TypesOf(const Instruction& instruction, size_t count, std::string_view others,
                             Operands& operands) {
  std::vector<CppType> types;
  for (const std::string& modifier : instruction.modifiers) {
    const bool is_cache_hint = modifier.starts_with("L1::") || modifier.starts_with("L2::");
    if (const std::optional<CppType> type = CppType::Named(modifier)) {
      types.push_back(*type);
    } else if (!is_cache_hint && !IsIn(modifier, others)) {
      operands.Refuse();
    }
  }
  if (types.size() != count) operands.Refuse();
  types.resize(count, kU32);
  return types;
}

std::string FlagsOf(const Instruction& instruction, std::string_view list) {
  std::string flags = "0";
  for (const std::string& modifier : instruction.modifiers) {
    if (IsIn(modifier, list)) absl::StrAppend(&flags, "|k", Capitalised(modifier));
  }
  return flags;
}

std::string Capitalised(std::string_view word) {
  std::string name(word);
  if (!name.empty()) name[0] = absl::ascii_toupper(name[0]);
  return name;
}

std::string Apply(std::string_view function, const CppType& type,
                  std::span<const std::string> arguments) {
  if (type.element.empty()) return absl::StrCat(function, "(", absl::StrJoin(arguments, ", "), ")");
  const auto on_half = [&](std::string_view half) {
    const auto take = [&](std::string* text, std::string_view argument) {
      absl::StrAppend(text, half, "<", type.element, ">(", argument, ")");
    };
    return absl::StrCat(function, "(", absl::StrJoin(arguments, ", ", take), ")");
  };
  return absl::StrCat("Pair(", on_half("Low"), ", ", on_half("High"), ")");
}

std::string LabelAt(size_t position) { return absl::StrCat("l", position); }

}  // namespace weft::ptx
