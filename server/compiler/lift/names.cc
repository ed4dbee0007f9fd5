#include "server/compiler/lift/names.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "server/compiler/analysis/integers.h"
#include "server/compiler/ptx/names.h"

namespace weft::ptx {
namespace {

// Returns an empty string for any other operand.
std::string MemberOfPlace(const Operand& operand) {
  constexpr std::pair<std::string_view, std::string_view> kMembers[] = {{"%tid", "thread"},
                                                                        {"%ctaid", "block"},
                                                                        {"%ntid", "block_extent"},
                                                                        {"%nctaid", "grid_extent"}};
  if (!operand.has_name() || operand.binding != Binding::kSpecial) return "";
  const size_t dimension = std::string_view("xyz").find(operand.text.back());
  for (const auto& [special, member] : kMembers) {
    if (special == WithoutComponent(operand.text) && dimension <= 2)
      return absl::Substitute(".$0[$1]", member, dimension);
  }
  return "";
}

std::optional<std::string> Literal(std::string_view text, Type type) {
  const bool is_float =
      absl::StartsWithIgnoreCase(text, "0f") || absl::StartsWithIgnoreCase(text, "0d");
  if (IsConverted(text, type.bits) || (type.kind == Type::Kind::kFloat && !is_float))
    return std::nullopt;
  return BitsOfNumber(text).transform([&](int64_t bits) {
    return absl::Substitute("$0($1ULL)", IntegerType(type.bits), static_cast<uint64_t>(bits));
  });
}

}  // namespace

std::string IntegerType(uint32_t bits, bool is_signed) {
  if (bits == 1) return "bool";
  return absl::StrCat(is_signed ? "weft::S" : "weft::U", bits);
}

std::string Resized(const std::string& value, uint32_t bits, uint32_t wanted, bool is_signed) {
  if (bits == wanted) return value;
  return absl::Substitute("$0($1($2))", IntegerType(wanted), IntegerType(bits, is_signed), value);
}

bool LiftedNames::IsLiftable(const Variable& variable) {
  constexpr uint32_t kSizes[] = {1, 16, 32, 64};
  return variable.space == "reg" && variable.vector_length == 1 && variable.extents.empty() &&
         std::ranges::contains(kSizes, variable.type.bits);
}

uint32_t LiftedNames::BitsOf(const Operand& operand) const {
  if (!MemberOfPlace(operand).empty()) return 32;
  const Variable* variable = operand.has_name() ? entry_.VariableOf(operand) : nullptr;
  if (variable == nullptr || operand.text.contains('.')) return 0;
  return variable->space == "local" ? 64 : IsLiftable(*variable) ? variable->type.bits : 0;
}

std::string LiftedNames::NameOf(const Operand& operand) {
  if (std::string member = MemberOfPlace(operand); !member.empty())
    return absl::StrCat("places[", item_, "]", member);
  const size_t number =
      numbers_.try_emplace({operand.declaration, operand.text, item_}, numbers_.size())
          .first->second;
  return entry_.VariableOf(operand)->space == "local"
             ? absl::StrCat("weft::U64(__cvta_generic_to_local(r", number, "))")
             : absl::StrCat("r", number);
}

std::optional<std::string> LiftedNames::Read(const Operand& operand, Type type) {
  if (operand.kind == Operand::Kind::kNumber) return Literal(operand.text, type);
  const uint32_t bits = BitsOf(operand);
  if (bits < type.bits || (bits == 1) != (type.bits == 1)) return std::nullopt;
  const std::string value = Resized(NameOf(operand), bits, type.bits, /*is_signed=*/false);
  if (operand.is_negated) return absl::StrCat("(!", value, ")");
  if (operand.offset == 0) return value;
  return absl::Substitute("($0 + $1)", value,
                          Literal(absl::StrCat(operand.offset), type).value_or(""));
}

std::optional<std::string> LiftedNames::Write(const Operand& target, const std::string& value,
                                              Type type) {
  if (target.text == "_") return "";
  const uint32_t bits = BitsOf(target);
  if (target.kind != Operand::Kind::kName || bits < type.bits) return std::nullopt;
  return absl::Substitute("$0 = $1;", NameOf(target),
                          Resized(absl::Substitute("$0($1)", IntegerType(type.bits), value),
                                  type.bits, bits, type.kind == Type::Kind::kSigned));
}

std::string LiftedNames::Declarations() const {
  std::string text;
  for (const auto& [name, number] : numbers_) {
    const auto& variable = std::get<Variable>(entry_.body[std::get<0>(name)]);
    text += variable.space == "local"
                ? absl::Substitute("alignas($0) char r$1[$2];\n", std::max(variable.alignment, 16U),
                                   number, std::max<uint64_t>(variable.bytes(), 1))
                : absl::Substitute("$0 r$1 = 0;\n", IntegerType(variable.type.bits), number);
  }
  return text;
}

}  // namespace weft::ptx
