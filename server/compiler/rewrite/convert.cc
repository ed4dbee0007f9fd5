#include "server/compiler/rewrite/convert.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "core/graph/checks.h"
#include "server/compiler/analysis/registers.h"
#include "server/compiler/ptx/parser.h"
#include "server/compiler/rewrite/failure.h"
#include "server/compiler/rewrite/snippets.h"

namespace weft::ptx {
namespace {

std::string TypeName(DType dtype) {
  const bool is_float = dtype == DType::kF32 || dtype == DType::kF64;
  return absl::StrCat(is_float ? "f" : IsSigned(dtype) ? "s" : "u", 8 * DTypeBytes(dtype));
}

std::string WordOf(uint32_t argument) { return absl::StrCat("weftc_argument", argument); }

// Returns code that leaves the converted value in the low bits of its word.
std::string Convert(const Conversion& conversion, uint32_t number, std::string_view parameter) {
  const auto& [argument, from, to, is_loaded] = conversion;
  const std::string word = WordOf(argument);
  const bool is_float = from != to && IsReal(from);
  std::string code = absl::Substitute(".reg .b64 $0; { .reg .$1 weftc_given;", word,
                                      is_float ? TypeName(from) : "b64");
  const std::string loaded =
      is_float || IsInteger(from) ? TypeName(from) : absl::StrCat("u", 8 * DTypeBytes(from));
  code += is_loaded ? absl::Substitute("ld.param.u64 $0, [$1]; ld.$2 weftc_given, [$0];", word,
                                       parameter, loaded)
                    : absl::Substitute("ld.param.$0 weftc_given, [$1];", loaded, parameter);
  const std::string wide = is_float ? TypeName(from) : IsSigned(from) ? "s64" : "u64";
  if (from == to) return absl::StrCat(code, "mov.b64 ", word, ", weftc_given; }");
  if (to == DType::kF32)
    return absl::Substitute(
        "$0 .reg .b32 weftc_real; cvt.rn.f32.$1 weftc_real, weftc_given; cvt.u64.u32 $2, "
        "weftc_real; }",
        code, wide, word);
  absl::SubstituteAndAppend(&code, "cvt$0.$1.$2 $3, weftc_given;",
                            to == DType::kF64 && !is_float ? ".rn" : "", TypeName(to), wide, word);
  if (!conversion.MayFail()) return code + "}";
  absl::SubstituteAndAppend(&code, "setp.ne.b64 weftc_bad, $0, weftc_given;", word);
  if (IsSigned(from) != IsSigned(to))
    code += "setp.lt.or.s64 weftc_bad, weftc_given, 0, weftc_bad;";
  return absl::StrCat(
      code,
      NoteFailure(absl::StrCat(FailedCheck::Site(number, FailedCheck::Kind::kConversion)),
                  "weftc_given"),
      "}");
}

}  // namespace

absl::Status ConvertArguments(Function& entry, std::span<const Conversion> conversions) {
  const ArgumentLoads loads(entry);
  std::vector<Statement> body;
  for (uint32_t number = 0; number < conversions.size(); ++number) {
    const uint32_t argument = conversions[number].argument;
    if (argument >= entry.parameters.size())
      return absl::InternalError("a conversion names no parameter");
    AppendCode(Convert(conversions[number], number, entry.parameters[argument].name), body);
  }
  const auto is_converted = [&](uint32_t parameter) {
    return std::ranges::contains(conversions, parameter, &Conversion::argument);
  };
  bool takes_address = false;
  for (const Statement& statement : entry.body) {
    const auto* instruction = std::get_if<Instruction>(&statement);
    const auto source = instruction == nullptr ? std::nullopt : loads.SourceOf(*instruction);
    if (source && is_converted(source->parameter)) {
      int64_t offset = source->at % kArgumentAlignment;
      for (const Operand* result : ResultsOf(*instruction)) {
        if (const Variable* target = entry.VariableOf(*result))
          AppendCode(TakeFromWord(WordOf(source->parameter), offset, *instruction->type(),
                                  result->text, target->type),
                     body, instruction->guard);
        offset += instruction->type()->bits / 8;
      }
      continue;
    }
    if (instruction != nullptr && !loads.OnlyServesLoads(*instruction)) {
      instruction->ForEachOperand([&](const Operand& operand) {
        takes_address |= operand.has_name() && operand.binding == Binding::kParameter &&
                         is_converted(operand.declaration);
      });
    }
    body.push_back(statement);
  }
  if (takes_address)
    return absl::InvalidArgumentError(
        "it takes the address of a parameter whose argument needs converting");
  entry.body = std::move(body);
  for (const Conversion& conversion : conversions) {
    Variable& parameter = entry.parameters[conversion.argument];
    const uint32_t bytes = conversion.is_loaded ? sizeof(uint64_t) : DTypeBytes(conversion.from);
    parameter = std::get<Variable>(
        ParseStatements(absl::StrCat(".param .u", 8 * bytes, " ", parameter.name, ";"))[0]);
  }
  return absl::OkStatus();
}

}  // namespace weft::ptx
