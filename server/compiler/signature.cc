#include "server/compiler/signature.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "server/compiler/source/mentions.h"

namespace weft {
namespace {

using Passed = ArgumentType::Kind;

std::string Describe(const TypeCode& type) {
  const auto integer = [&]() -> std::string {
    return type.bytes == 1   ? "char"
           : type.bytes == 2 ? "short"
           : type.bytes == 4 ? "int"
                             : "long long";
  };
  std::string name;
  switch (type.kind) {
    case TypeCode::kEnd:
    case TypeCode::kVoid:
      name = "void";
      break;
    case TypeCode::kBool:
      name = "bool";
      break;
    case TypeCode::kSigned:
      name = integer();
      break;
    case TypeCode::kUnsigned:
      name = "unsigned " + integer();
      break;
    case TypeCode::kReal:
      name = type.bytes == 4 ? "float" : "double";
      break;
    case TypeCode::kFloat16:
      name = "__half";
      break;
    case TypeCode::kBfloat16:
      name = "__nv_bfloat16";
      break;
    case TypeCode::kOther:
      return absl::StrCat(type.is_pointer ? "a pointer to " : "", "a ",
                          type.is_const ? "const " : "", "struct of ", type.bytes, " bytes");
  }
  return absl::StrCat(type.is_const ? "const " : "", name, type.is_pointer ? "*" : "");
}

std::string Describe(const ArgumentType& argument) {
  switch (argument.kind) {
    case Passed::kReadPointer:
    case Passed::kWritePointer:
    case Passed::kData:
    case Passed::kScalarData:
      return argument.type.Name() + " data";
    case Passed::kNumber:
      return "a number";
    case Passed::kNull:
      return "null";
    case Passed::kValue:
    case Passed::kConstant:
    case Passed::kVariable:
      return argument.type.Name();
    case Passed::kStruct:
      break;
  }
  return absl::StrCat("a struct of ", argument.bytes, " bytes");
}

// Integers of one size serve for each other, as they do in C.
bool IsSameNumber(const TypeCode& type, DType dtype) {
  switch (type.kind) {
    case TypeCode::kBool:
      return dtype == DType::kBool;
    case TypeCode::kSigned:
    case TypeCode::kUnsigned:
      return IsInteger(dtype) && DTypeBytes(dtype) == type.bytes;
    case TypeCode::kReal:
      return dtype == (type.bytes == 4 ? DType::kF32 : DType::kF64);
    case TypeCode::kFloat16:
      return dtype == DType::kF16;
    case TypeCode::kBfloat16:
      return dtype == DType::kBf16;
    default:
      return false;
  }
}

bool CanPointAt(const TypeCode& type, const ElementType& element) {
  const bool is_char =
      (type.kind == TypeCode::kSigned || type.kind == TypeCode::kUnsigned) && type.bytes == 1;
  if (type.kind == TypeCode::kVoid || is_char) return true;
  if (type.kind == TypeCode::kOther) {
    if (element.dtype == DType::kStruct) return type.bytes == 0 || type.bytes == element.bytes();
    return type.bytes % element.bytes() == 0;
  }
  if (IsComplex(element.dtype)) {
    return type.kind == TypeCode::kReal && 2 * type.bytes == element.bytes();
  }
  return IsSameNumber(type, element.dtype);
}

bool Accepts(const TypeCode& type, const ArgumentType& argument) {
  const bool is_struct = !type.is_pointer && type.kind == TypeCode::kOther;
  const std::optional<DType> number = NumberTypeOf(type);
  switch (argument.kind) {
    case Passed::kNumber:
    case Passed::kConstant:
      return number.has_value();
    case Passed::kScalarData:
      if (!type.is_pointer) return number && CanConvert(argument.type.dtype, *number);
      [[fallthrough]];
    case Passed::kReadPointer:
    case Passed::kWritePointer:
    case Passed::kData:
      return type.is_pointer && CanPointAt(type, argument.type);
    case Passed::kNull:
      return type.is_pointer;
    case Passed::kVariable:
      if (number && CanConvert(argument.type.dtype, *number)) return true;
      [[fallthrough]];
    case Passed::kValue:
      if (!IsComplex(argument.type.dtype)) {
        return !type.is_pointer && IsSameNumber(type, argument.type.dtype);
      }
      break;
    case Passed::kStruct:
      break;
  }
  return is_struct && type.bytes == argument.bytes;
}

}  // namespace

std::optional<DType> NumberTypeOf(const TypeCode& type) {
  if (type.is_pointer) return std::nullopt;
  for (auto dtype = DType::kBool; dtype <= DType::kF64;
       dtype = static_cast<DType>(Number(dtype) + 1)) {
    if (IsSameNumber(type, dtype) && IsSigned(dtype) == (type.kind == TypeCode::kSigned))
      return dtype;
  }
  return std::nullopt;
}

bool CanConvert(DType from, DType to) {
  const auto is_float = [](DType dtype) { return dtype == DType::kF32 || dtype == DType::kF64; };
  return from == to || (IsInteger(from) && IsInteger(to)) ||
         ((IsInteger(from) || is_float(from)) && is_float(to));
}

absl::Status CheckSymbolSize(const Kernel& kernel, const SymbolUse& symbol, uint64_t bytes) {
  if (bytes >= symbol.bytes) return absl::OkStatus();
  return KernelError(kernel, absl::StrCat("the variable \"", symbol.name, "\" has ", bytes,
                                          " bytes, but the task sets it from ", symbol.bytes));
}

absl::Status CheckSignature(const Kernel& kernel, std::span<const TypeCode> signature) {
  const auto& global = std::get<GlobalKernel>(kernel.code);
  const size_t count =
      std::ranges::find(signature, TypeCode::kEnd, &TypeCode::kind) - signature.begin();
  if (signature.size() != count + 1 + global.symbols.size()) {
    return absl::InternalError(absl::StrCat("the signature of \"", global.name, "\" is damaged"));
  }
  if (count != global.arguments.size()) {
    std::string types;
    for (const TypeCode& type : signature.first(count)) {
      absl::StrAppend(&types, types.empty() ? "" : ", ", Describe(type));
    }
    return KernelError(kernel, absl::StrCat("\"", global.name, "\" takes ", count,
                                            count == 1 ? " argument (" : " arguments (", types,
                                            "), but the task passes ", global.arguments.size()));
  }
  for (size_t at = 0; at < count; ++at) {
    const ArgumentType& argument = global.arguments[at];
    const auto refuse = [&](std::string_view deed, std::string_view advice) {
      return KernelError(kernel,
                         absl::StrCat("argument ", at + 1, " of \"", global.name, "\" is ",
                                      Describe(signature[at]), ", but the task ", deed),
                         advice);
    };
    if (!Accepts(signature[at], argument)) return refuse("passes " + Describe(argument), "");
    if (argument.kind == Passed::kWritePointer && signature[at].is_const) {
      return refuse("says that it is written", "pass it with `read`");
    }
  }
  for (size_t at = 0; at < global.symbols.size(); ++at) {
    const TypeCode& variable = signature[count + 1 + at];
    if (variable.is_const) {
      return KernelError(kernel, absl::StrCat("the variable \"", global.symbols[at].name,
                                              "\" is const, so a task can't set it"));
    }
    WEFT_RETURN_IF_ERROR(CheckSymbolSize(kernel, global.symbols[at], variable.bytes));
  }
  return absl::OkStatus();
}

}  // namespace weft
