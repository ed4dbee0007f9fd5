#include "server/compiler/translate/symbols.h"

#include <algorithm>
#include <bit>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "base/status_macros.h"
#include "core/memory/range_allocator.h"
#include "server/compiler/ptx/lexer.h"
#include "server/compiler/translate/types.h"

namespace weft::ptx {
namespace {

constexpr int kMaxDepth = 1000;

// The functions that a GPU's driver provides, as prelude/translated/memory.h has them.
constexpr struct {
  std::string_view name;
  std::string_view stand_in;
  size_t parameters;
} kDriverFunctions[] = {{"vprintf", "Vprintf", 3},
                        {"malloc", "Malloc", 2},
                        {"free", "Free", 1},
                        {"__assertfail", "AssertFail", 5}};

absl::Status Lacks(const auto&... what) {
  return absl::InvalidArgumentError(absl::StrCat(what...));
}

}  // namespace

Symbols::Symbols(const Module& module) {
  for (const Definition& definition : module.definitions) {
    const auto* function = std::get_if<Function>(&definition);
    const Definition*& known = by_name_[ptx::NameOf(definition)];
    if (known == nullptr || function == nullptr || function->has_body) known = &definition;
  }
  by_name_.erase("");
}

const Function* Symbols::FindEntry(std::string_view name) const {
  const auto found = by_name_.find(name);
  const auto* entry = found == by_name_.end() ? nullptr : std::get_if<Function>(found->second);
  return entry != nullptr && entry->is_entry && entry->has_body ? entry : nullptr;
}

std::string Symbols::NameOf(const void* definition, std::string_view prefix) {
  return absl::StrCat(prefix, numbers_.try_emplace(definition, numbers_.size()).first->second);
}

const Function* Symbols::TakeFunction() {
  if (untaken_.empty()) return nullptr;
  const Function* function = untaken_.back();
  untaken_.pop_back();
  return function;
}

absl::StatusOr<Symbol> Symbols::Use(std::string_view name) {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return Lacks("code that uses the undeclared name ", name);
  if (const auto* variable = std::get_if<Variable>(found->second)) return Use(*variable);
  return UseFunction(std::get<Function>(*found->second));
}

absl::StatusOr<Symbol> Symbols::UseFunction(const Function& function) {
  if (const auto found = used_.find(&function); found != used_.end()) return found->second;
  if (function.is_entry) return Lacks("a launch from a kernel");
  if (function.has_body) {
    absl::StrAppend(&prototypes_, "void ", NameOf(function), "(Thread&, char* const*);\n");
    untaken_.push_back(&function);
    return used_[&function] = {.address = NameOf(function), .function = &function};
  }
  for (const auto& [name, stand_in, parameters] : kDriverFunctions) {
    if (name != function.name || parameters != function.parameters.size()) continue;
    // The worker looks for this name in a library, to know whether it may print.
    if (name == "vprintf") prototypes_ += "WEFT_EXPORT(char weft_uses_vprintf = 1)\n";
    return used_[&function] = {.address = std::string(stand_in), .function = &function};
  }
  return Lacks("the function ", function.name);
}

absl::StatusOr<Symbol> Symbols::Use(const Variable& variable, const Function* owner) {
  if (const auto found = used_.find(&variable); found != used_.end()) return found->second;
  if (variable.space == "shared") {
    WEFT_ASSIGN_OR_RETURN(const uint32_t offset, PlaceShared(variable, owner));
    return used_[&variable] = {absl::StrCat(offset, "U"), /*is_shared=*/true};
  }
  if (variable.type.kind == Type::Kind::kOpaque) return Lacks("textures and surfaces");
  if (variable.linkage == ".extern") return Lacks("code that uses the undefined ", variable.name);
  const std::string name = NameOf(&variable, "v");
  const Symbol symbol = used_[&variable] = {"(char*)" + name};
  WEFT_RETURN_IF_ERROR(Define(variable, name));
  return symbol;
}

absl::StatusOr<uint32_t> Symbols::PlaceShared(const Variable& variable, const Function* owner) {
  if (variable.linkage == ".extern") return cpu::kReservedSharedBytes;
  const uint64_t alignment =
      std::clamp<uint64_t>(std::bit_ceil<uint64_t>(variable.alignment), 16, 1024);
  const uint64_t bytes = std::min<uint64_t>(variable.bytes(), UINT32_MAX);
  uint64_t offset = 0;
  if (owner != nullptr && owner->is_entry) {
    uint64_t& owned = owned_bytes_[owner];
    owned = RoundUp(owned, alignment) + bytes;
    most_owned_bytes_ = std::max(most_owned_bytes_, owned);
    offset = cpu::kSharedBytes - cpu::kStaticSharedBytes + owned - bytes;
  } else {
    common_bytes_ = RoundUp(common_bytes_ + bytes, alignment);
    offset = cpu::kSharedBytes - common_bytes_;
  }
  if (most_owned_bytes_ + common_bytes_ <= cpu::kStaticSharedBytes) return offset;
  return Lacks("a module with more than ", cpu::kStaticSharedBytes, " bytes of shared variables");
}

absl::Status Symbols::Define(const Variable& variable, std::string_view name) {
  const absl::Cleanup leave = [&] { --depth_; };
  const std::optional<CppType> type = CppType::Holding(variable.type);
  if (!type || type->bits < 8 || ++depth_ > kMaxDepth) return Lacks("the variable ", variable.name);
  const uint64_t count = std::max<uint64_t>(variable.bytes() / (type->bits / 8), 1);
  const std::string declarator =
      absl::Substitute("$0 $1[$2] __attribute__((aligned($3)))", type->name, name, count,
                       std::clamp<uint64_t>(std::bit_ceil<uint64_t>(variable.alignment), 16, 4096));
  absl::StrAppend(&prototypes_, "extern ", declarator, ";\n");

  std::vector<std::string> values;
  const std::span tokens = variable.initializer;
  const auto separates = [](std::string_view token) {
    return token == "{" || token == "," || token == "}";
  };
  for (auto at = tokens.begin(); at != tokens.end();) {
    const auto end = std::find_if(at, tokens.end(), separates);
    if (at != end) {
      WEFT_ASSIGN_OR_RETURN(values.emplace_back(), InitialValue({at, end}, variable));
    }
    at = end == tokens.end() ? end : end + 1;
  }
  const bool has_rows = std::ranges::count(tokens, "{") > 1;
  if (values.size() > count || (has_rows && values.size() != count)) {
    return Lacks("the initial value of ", variable.name);
  }
  absl::StrAppend(&definitions_, declarator, " = {", absl::StrJoin(values, ","), "};\n");
  return absl::OkStatus();
}

// It is a number, or an address such as `generic(x)+4`, or one byte of an address: `0xFF00(x)`.
absl::StatusOr<std::string> Symbols::InitialValue(std::span<const std::string> tokens,
                                                  const Variable& variable) {
  const CppType type = *CppType::Holding(variable.type);
  const auto name = std::ranges::find_if(
      tokens, [](std::string_view token) { return IsIdentifier(token) && token != "generic"; });
  if (name == tokens.end()) {
    // Plain numbers keep a large table quick to compile.
    const std::string text = absl::StrJoin(tokens, "");
    const std::optional<uint64_t> integer = type.is_float ? std::nullopt : IntegerIn(text);
    if (integer && std::bit_width(*integer) <= type.bits) return absl::StrCat(*integer, "U");
    if (const std::optional<std::string> number = NumberAs(text, type)) return *number;
    return Lacks("the initial value of ", variable.name);
  }
  WEFT_ASSIGN_OR_RETURN(const Symbol symbol, Use(*name));
  const auto plus = std::find(name, tokens.end() - 1, "+");
  const std::optional<uint64_t> offset =
      *plus == "+" && plus + 1 != tokens.end() ? IntegerIn(plus[1]) : 0;
  if (symbol.is_shared || !offset) return Lacks("the initial value of ", variable.name);
  const uint64_t mask = IntegerIn(tokens[0]).value_or(1);
  return absl::Substitute("$0((U64($1) + $2U) >> $3)", type.name, symbol.address, *offset,
                          std::countr_zero(mask) % 64);
}

}  // namespace weft::ptx
