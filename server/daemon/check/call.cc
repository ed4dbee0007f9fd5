// Library calls: their arguments, types, shapes and implied accesses.

#include <algorithm>
#include <array>
#include <bit>
#include <initializer_list>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/task_checker.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

// Returns whether an f32 or an f64 is zero, of either sign.
bool IsZero(std::string element) {
  element.back() &= 0x7f;
  return element.find_first_not_of('\0') == std::string::npos;
}

class CallChecker {
 public:
  CallChecker(TaskChecker& checker, const v1::Call& message)
      : checker_(checker), message_(message) {}

  absl::Status Run();

 private:
  struct Signature {
    std::string_view name;
    Routine routine;
    std::string_view arguments;
    absl::Status (CallChecker::*check)();
  };

  absl::Status Refuse(std::string_view problem, std::string_view advice,
                      std::string_view data = "") const {
    return checker_.Refuse(absl::StrCat("calls ", message_.name(), " ", problem), advice, data);
  }

  absl::Status RefuseArray(std::string_view argument, const DenseArray& array,
                           std::string_view needed) const {
    return Refuse(absl::StrCat("with ", argument, " = ", array.Describe()),
                  absl::StrCat(argument, " must be ", needed), array.name);
  }

  const v1::Call::Value* Find(std::string_view argument) const {
    const auto found = message_.arguments().find(argument);
    return found == message_.arguments().end() ? nullptr : &found->second;
  }

  absl::StatusOr<NamedData> Data(std::string_view argument) const {
    const v1::Call::Value* value = Find(argument);
    if (value != nullptr && value->has_data()) return checker_.Find(value->data());
    return Refuse(absl::StrCat("with no data for ", argument),
                  absl::StrCat("give ", argument, " the name of an array"));
  }

  // The next operand. With a rank of 0, any but a scalar will do.
  absl::StatusOr<DenseArray> Array(std::string_view argument, Access access, size_t rank) {
    WEFT_ASSIGN_OR_RETURN(const NamedData data, Data(argument));
    WEFT_ASSIGN_OR_RETURN(DenseArray array, checker_.AddOperand(data, access));
    if (rank == 0 ? !array.shape.empty() : array.shape.size() == rank) return array;
    return RefuseArray(argument, array, std::array{"an array", "a vector", "a matrix"}[rank]);
  }

  // The next operand, whose shape follows from the others.
  absl::Status Shaped(std::string_view argument, Access access, const Extents& shape) {
    WEFT_ASSIGN_OR_RETURN(const NamedData data, Data(argument));
    WEFT_ASSIGN_OR_RETURN(const DenseArray array, checker_.AddOperand(data, access));
    return Expect(argument, array, spec_.dtype, shape);
  }

  absl::Status Expect(std::string_view argument, const DenseArray& array, DType dtype,
                      const Extents& shape) const {
    if (array.type->dtype == dtype && array.shape == shape) return absl::OkStatus();
    const Layout needed{.type = {.dtype = dtype}, .shape = shape};
    return RefuseArray(argument, array, needed.Name() + ", to suit the other arguments");
  }

  absl::Status TakeType(std::string_view argument, const DenseArray& array,
                        std::initializer_list<DType> allowed) {
    spec_.dtype = array.type->dtype;
    if (std::ranges::contains(allowed, spec_.dtype)) return absl::OkStatus();
    const auto name = [](std::string* text, DType dtype) { *text += DTypeName(dtype); };
    return RefuseArray(argument, array, "of " + absl::StrJoin(allowed, " or ", name));
  }

  absl::StatusOr<DenseArray> RealMatrix(std::string_view argument, Access access) {
    WEFT_ASSIGN_OR_RETURN(DenseArray array, Array(argument, access, 2));
    WEFT_RETURN_IF_ERROR(TakeType(argument, array, {DType::kF32, DType::kF64}));
    return array;
  }

  absl::StatusOr<bool> Flag(std::string_view argument) const {
    const v1::Call::Value* value = Find(argument);
    if (value == nullptr) return false;
    const absl::StatusOr<std::string> flag = ToElement(value->scalar(), {.dtype = DType::kBool});
    if (flag.ok()) return flag->front() != 0;
    return Refuse(absl::StrCat("with a bad ", argument), "it must be true or false");
  }

  // The first word is the default.
  absl::StatusOr<std::string_view> Word(std::string_view argument,
                                        std::initializer_list<std::string_view> words) const {
    const v1::Call::Value* value = Find(argument);
    for (const std::string_view word : words) {
      if (value == nullptr || absl::EqualsIgnoreCase(value->word(), word)) return word;
    }
    return Refuse(absl::StrCat("with ", argument, " = ", Quote(value->word())),
                  absl::StrCat("it must be ", absl::StrJoin(words, " or ")));
  }

  absl::Status TakeTriangle() {
    WEFT_ASSIGN_OR_RETURN(const std::string_view uplo, Word("uplo", {"lower", "upper"}));
    spec_.upper = uplo == "upper";
    return absl::OkStatus();
  }

  absl::StatusOr<CallTask::Factor> Factor(std::string_view argument, int64_t by_default) {
    const ElementType type{.dtype = FactorType(spec_.dtype)};
    const v1::Call::Value* value = Find(argument);
    if (value != nullptr && value->has_data()) {
      WEFT_ASSIGN_OR_RETURN(const NamedData data, checker_.Find(value->data()));
      WEFT_ASSIGN_OR_RETURN(const DenseArray array, checker_.AddOperand(data, Access::kRead));
      if (*array.type == type && ElementCount(array.shape) == 1) return array.operand;
      return RefuseArray(argument, array, "one " + type.Name());
    }
    if (value != nullptr && value->has_parameter()) {
      WEFT_ASSIGN_OR_RETURN(const NamedValue named, checker_.FindValue(value->parameter()));
      if (named.dtype != type.dtype) {
        return Refuse(absl::StrCat("with ", argument, " = ", Quote(value->parameter()),
                                   ", which is ", DTypeName(named.dtype)),
                      absl::StrCat("make it a parameter of ", type.Name()));
      }
      if (const auto* parameter = std::get_if<ParameterId>(&named.source)) return *parameter;
      return std::get<std::string>(named.source);
    }
    v1::Scalar fallback;
    fallback.set_integer(by_default);
    return checker_.Explain(argument,
                            ToElement(value == nullptr ? fallback : value->scalar(), type));
  }

  // Call this after adding the arrays, of which the last is the result.
  absl::Status AddFactors(bool has_beta) {
    work_.array_count = checker_.task().operands.size();
    WEFT_ASSIGN_OR_RETURN(work_.factors.emplace_back(), Factor("alpha", 1));
    if (!has_beta) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(work_.factors.emplace_back(), Factor("beta", 0));
    const auto* beta = std::get_if<std::string>(&work_.factors.back());
    if (beta != nullptr && IsZero(*beta) && spec_.routine != Routine::kSyrk) {
      checker_.task().operands[work_.array_count - 1].access = Access::kWrite;
    }
    return absl::OkStatus();
  }

  // The rows and columns of a matrix as the call sees it.
  static std::pair<int64_t, int64_t> Seen(const DenseArray& matrix, bool transposed) {
    return {matrix.shape[transposed ? 1 : 0], matrix.shape[transposed ? 0 : 1]};
  }

  absl::Status Gemm() {
    WEFT_ASSIGN_OR_RETURN(spec_.trans_a, Flag("trans_a"));
    WEFT_ASSIGN_OR_RETURN(spec_.trans_b, Flag("trans_b"));
    WEFT_ASSIGN_OR_RETURN(const DenseArray a, Array("a", Access::kRead, 2));
    WEFT_RETURN_IF_ERROR(TakeType("a", a, {DType::kF16, DType::kBf16, DType::kF32, DType::kF64}));
    WEFT_ASSIGN_OR_RETURN(const DenseArray b, Array("b", Access::kRead, 2));
    std::tie(spec_.m, spec_.k) = Seen(a, spec_.trans_a);
    spec_.n = Seen(b, spec_.trans_b).second;
    WEFT_RETURN_IF_ERROR(
        Expect("b", b, spec_.dtype,
               spec_.trans_b ? Extents{spec_.n, spec_.k} : Extents{spec_.k, spec_.n}));
    WEFT_RETURN_IF_ERROR(Shaped("c", Access::kUpdate, {spec_.m, spec_.n}));
    return AddFactors(true);
  }

  absl::Status Gemv() {
    WEFT_ASSIGN_OR_RETURN(spec_.trans_a, Flag("trans"));
    WEFT_ASSIGN_OR_RETURN(const DenseArray a, RealMatrix("a", Access::kRead));
    std::tie(spec_.m, spec_.n) = Seen(a, false);
    const auto [rows, columns] = Seen(a, spec_.trans_a);
    WEFT_RETURN_IF_ERROR(Shaped("x", Access::kRead, {columns}));
    WEFT_RETURN_IF_ERROR(Shaped("y", Access::kUpdate, {rows}));
    return AddFactors(true);
  }

  absl::Status Syrk() {
    WEFT_ASSIGN_OR_RETURN(spec_.trans_a, Flag("trans"));
    WEFT_RETURN_IF_ERROR(TakeTriangle());
    WEFT_ASSIGN_OR_RETURN(const DenseArray a, RealMatrix("a", Access::kRead));
    std::tie(spec_.n, spec_.k) = Seen(a, spec_.trans_a);
    WEFT_RETURN_IF_ERROR(Shaped("c", Access::kUpdate, {spec_.n, spec_.n}));
    return AddFactors(true);
  }

  absl::Status Trsm() {
    WEFT_ASSIGN_OR_RETURN(spec_.trans_a, Flag("trans"));
    WEFT_ASSIGN_OR_RETURN(spec_.unit, Flag("unit"));
    WEFT_RETURN_IF_ERROR(TakeTriangle());
    WEFT_ASSIGN_OR_RETURN(const std::string_view side, Word("side", {"left", "right"}));
    spec_.right = side == "right";
    WEFT_ASSIGN_OR_RETURN(const DenseArray a, RealMatrix("a", Access::kRead));
    if (a.shape[0] != a.shape[1]) return RefuseArray("a", a, "square");
    WEFT_ASSIGN_OR_RETURN(const DenseArray b, Array("b", Access::kUpdate, 2));
    spec_.m = spec_.right ? b.shape[0] : a.shape[0];
    spec_.n = spec_.right ? a.shape[0] : b.shape[1];
    WEFT_RETURN_IF_ERROR(Expect("b", b, spec_.dtype, {spec_.m, spec_.n}));
    return AddFactors(false);
  }

  absl::Status Potrf() {
    WEFT_RETURN_IF_ERROR(TakeTriangle());
    WEFT_ASSIGN_OR_RETURN(const DenseArray a, RealMatrix("a", Access::kUpdate));
    spec_.n = a.shape[0];
    return a.shape[1] == spec_.n ? absl::OkStatus() : RefuseArray("a", a, "square");
  }

  absl::Status Fft() {
    WEFT_ASSIGN_OR_RETURN(const DenseArray x, Array("x", Access::kRead, 0));
    WEFT_RETURN_IF_ERROR(TakeType("x", x, {DType::kC64, DType::kC128}));
    spec_.m = ElementCount(Extents(x.shape.begin(), x.shape.end() - 1));
    spec_.n = x.shape.back();
    return Shaped("y", Access::kWrite, x.shape);
  }

  absl::StatusOr<DenseArray> CsrMember(const NamedData& matrix, std::string_view name) {
    const auto member = std::ranges::find(matrix.members, name, &NamedData::Member::name);
    if (member == matrix.members.end()) {
      return Refuse(absl::StrCat("with a = ", Quote(matrix.name), ", which has no member ", name),
                    "a must be a CSR matrix: a bundle of row_start, column and value", matrix.name);
    }
    WEFT_ASSIGN_OR_RETURN(DenseArray array, checker_.AddOperand(*member->data, Access::kRead));
    if (array.shape.size() == 1) return array;
    return RefuseArray(absl::StrCat("a.", name), array, "a vector");
  }

  absl::Status Spmv() {
    WEFT_ASSIGN_OR_RETURN(spec_.trans_a, Flag("trans"));
    WEFT_ASSIGN_OR_RETURN(const NamedData a, Data("a"));
    WEFT_ASSIGN_OR_RETURN(const DenseArray row_start, CsrMember(a, "row_start"));
    WEFT_ASSIGN_OR_RETURN(const DenseArray column, CsrMember(a, "column"));
    WEFT_ASSIGN_OR_RETURN(const DenseArray value, CsrMember(a, "value"));
    WEFT_RETURN_IF_ERROR(TakeType("a.row_start", row_start, {DType::kI32, DType::kI64}));
    spec_.index_dtype = row_start.type->dtype;
    if (row_start.shape[0] == 0) {
      return RefuseArray("a.row_start", row_start, "one longer than the number of rows");
    }
    WEFT_RETURN_IF_ERROR(Expect("a.column", column, spec_.index_dtype, value.shape));
    WEFT_RETURN_IF_ERROR(TakeType("a.value", value, {DType::kF32, DType::kF64}));
    WEFT_ASSIGN_OR_RETURN(const DenseArray x, Array("x", Access::kRead, 1));
    WEFT_ASSIGN_OR_RETURN(const DenseArray y, Array("y", Access::kUpdate, 1));
    spec_.m = row_start.shape[0] - 1;
    spec_.n = (spec_.trans_a ? y : x).shape[0];
    spec_.k = value.shape[0];
    WEFT_RETURN_IF_ERROR(Expect("x", x, spec_.dtype, {spec_.trans_a ? spec_.m : spec_.n}));
    WEFT_RETURN_IF_ERROR(Expect("y", y, spec_.dtype, {spec_.trans_a ? spec_.n : spec_.m}));
    return AddFactors(true);
  }

  absl::Status NumberVector(std::string_view argument, Access access) {
    WEFT_ASSIGN_OR_RETURN(const DenseArray array, Array(argument, access, 1));
    spec_.dtype = array.type->dtype;
    spec_.n = array.shape[0];
    if (IsInteger(spec_.dtype) || spec_.dtype == DType::kF32 || spec_.dtype == DType::kF64) {
      return absl::OkStatus();
    }
    return RefuseArray(argument, array, "of integers, f32 or f64");
  }

  absl::Status Sort() {
    WEFT_RETURN_IF_ERROR(NumberVector("keys", Access::kUpdate));
    if (Find("values") == nullptr) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(const DenseArray values, Array("values", Access::kUpdate, 1));
    spec_.value_bytes = values.type->bytes();
    if (values.shape[0] == spec_.n && std::has_single_bit(spec_.value_bytes) &&
        spec_.value_bytes <= 16) {
      return absl::OkStatus();
    }
    return RefuseArray("values", values,
                       absl::StrCat(spec_.n, " elements, each of 1, 2, 4, 8 or 16 bytes"));
  }

  absl::Status Scan() {
    WEFT_ASSIGN_OR_RETURN(spec_.op, Word("op", {"sum", "product", "min", "max"}));
    WEFT_RETURN_IF_ERROR(NumberVector("x", Access::kRead));
    return Shaped("y", Access::kWrite, {spec_.n});
  }

  TaskChecker& checker_;
  const v1::Call& message_;
  CallTask work_;
  CallSpec& spec_ = work_.spec;
};

absl::Status CallChecker::Run() {
  static constexpr auto kSignatures = std::to_array<Signature>({
      {"gemm", Routine::kGemm, "a b c alpha beta trans_a trans_b", &CallChecker::Gemm},
      {"gemv", Routine::kGemv, "a x y alpha beta trans", &CallChecker::Gemv},
      {"syrk", Routine::kSyrk, "a c alpha beta uplo trans", &CallChecker::Syrk},
      {"trsm", Routine::kTrsm, "a b alpha side uplo trans unit", &CallChecker::Trsm},
      {"potrf", Routine::kPotrf, "a uplo", &CallChecker::Potrf},
      {"fft", Routine::kFft, "x y", &CallChecker::Fft},
      {"ifft", Routine::kIfft, "x y", &CallChecker::Fft},
      {"spmv", Routine::kSpmv, "a x y alpha beta trans", &CallChecker::Spmv},
      {"sort", Routine::kSort, "keys values", &CallChecker::Sort},
      {"scan", Routine::kScan, "x y op", &CallChecker::Scan},
  });
  const auto signature =
      std::ranges::find(kSignatures, absl::AsciiStrToLower(message_.name()), &Signature::name);
  if (signature == kSignatures.end()) {
    std::vector<std::string_view> names;
    for (const Signature& known : kSignatures) names.push_back(known.name);
    return checker_.Refuse(
        absl::StrCat("calls ", Quote(message_.name()), ", which is not a library call"),
        Suggestion(message_.name()).Among(names).Or("there are " + absl::StrJoin(names, ", ")));
  }
  const std::vector<std::string_view> known = absl::StrSplit(signature->arguments, ' ');
  for (const auto& [name, value] : message_.arguments()) {
    if (std::ranges::contains(known, name)) continue;
    return Refuse(absl::StrCat("with the unknown argument ", Quote(name)),
                  Suggestion(name).Among(known).Or("it takes " + absl::StrJoin(known, ", ")));
  }
  spec_.routine = signature->routine;
  WEFT_RETURN_IF_ERROR((this->*signature->check)());
  if (work_.factors.empty()) work_.array_count = checker_.task().operands.size();
  checker_.task().work = std::move(work_);
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckCall(TaskChecker& checker, const v1::Call& message) {
  return CallChecker(checker, message).Run();
}

}  // namespace weft::check
