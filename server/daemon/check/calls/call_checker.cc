#include "server/daemon/check/calls/call_checker.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

// Returns whether a real or complex number is zero, of either sign.
bool IsZero(std::string element, DType dtype) {
  element.back() &= 0x7f;
  if (IsComplex(dtype)) element[element.size() / 2 - 1] &= 0x7f;
  return element.find_first_not_of('\0') == std::string::npos;
}

std::string NameOf(const ElementType& type, const Terms& shape) {
  if (shape.empty()) return type.Name();
  const auto extent = [](std::string* text, Term term) {
    term.is_known() ? absl::StrAppend(text, term.number) : absl::StrAppend(text, "?");
  };
  return absl::StrCat(type.Name(), "[", absl::StrJoin(shape, ", ", extent), "]");
}

}  // namespace

Terms Join(Terms stack, std::initializer_list<Term> rest) {
  stack.insert(stack.end(), rest);
  return stack;
}

CallChecker::CallChecker(TaskChecker& checker, const v1::Call& message)
    : checker_(checker), message_(message) {
  work_.spec.name = absl::AsciiStrToLower(message.name());
}

absl::Status CallChecker::Refuse(std::string_view problem, std::string_view advice,
                                 std::string_view data) const {
  return checker_.Refuse(absl::StrCat("calls ", message_.name(), " ", problem), advice, data);
}

absl::Status CallChecker::RefuseArray(const CallArray& array, std::string_view needed) const {
  return Refuse(absl::StrCat("with ", array.argument, " = ", Quote(array.data.name), ", which is ",
                             NameOf(array.type, array.shape)),
                absl::StrCat(array.argument, " must be ", needed), array.data.name);
}

const v1::Call::Value* CallChecker::Find(std::string_view argument) const {
  const auto found = message_.arguments().find(argument);
  return found == message_.arguments().end() ? nullptr : &found->second;
}

absl::StatusOr<NamedData> CallChecker::Data(std::string_view argument) {
  const v1::Call::Value* value = Find(argument);
  if (value != nullptr && value->has_data()) return checker_.Find(value->data());
  return Refuse(absl::StrCat("with no data for ", argument),
                absl::StrCat("give ", argument, " the name of an array"));
}

absl::StatusOr<CallArray> CallChecker::ToArray(std::string_view argument, NamedData data) {
  WEFT_ASSIGN_OR_RETURN(const DenseArray dense, checker_.Dense(data));
  const View view = data.ViewIn(checker_.builder().graph());
  return CallArray{argument, std::move(data), *dense.type, view, view.SeenShape()};
}

absl::StatusOr<CallArray> CallChecker::Array(std::string_view argument, size_t least_rank,
                                             size_t most_rank) {
  WEFT_ASSIGN_OR_RETURN(NamedData data, Data(argument));
  WEFT_ASSIGN_OR_RETURN(CallArray array, ToArray(argument, std::move(data)));
  if (array.rank() >= least_rank && array.rank() <= most_rank) return array;
  const bool stacks = most_rank > least_rank;
  return RefuseArray(array, least_rank == 1
                                ? (stacks ? "an array" : "a vector")
                                : (stacks ? "a matrix, or a stack of them" : "a matrix"));
}

absl::StatusOr<CallArray> CallChecker::Shaped(std::string_view argument, DType dtype,
                                              const Terms& shape) {
  WEFT_ASSIGN_OR_RETURN(CallArray array, Array(argument, 0));
  WEFT_RETURN_IF_ERROR(Expect(array, dtype, shape));
  return array;
}

absl::Status CallChecker::Expect(CallArray& array, DType dtype, const Terms& shape) {
  const auto may_be_equal = [](Term a, Term b) { return a == b || !a.is_known() || !b.is_known(); };
  if (array.type.dtype != dtype || !std::ranges::equal(array.shape, shape, may_be_equal))
    return RefuseArray(array, NameOf({dtype}, shape) + ", to suit the other arguments");
  for (size_t d = 0; d < shape.size(); ++d) {
    if (array.shape[d] == shape[d]) continue;
    WEFT_ASSIGN_OR_RETURN(
        const Term same,
        checker_.Equal(
            "call", array.shape[d], shape[d],
            absl::StrCat(spec().name, "'s ", array.argument, ", ", Quote(array.data.name),
                         ", has the extent ", kValueMark, " in dimension ", d,
                         ", where the other arguments need ", kBoundMark)));
    array.view.offset = formulas().After(array.view.offset, same);
  }
  return absl::OkStatus();
}

absl::Status CallChecker::TakeType(const CallArray& array, std::initializer_list<DType> allowed) {
  spec().dtype = array.type.dtype;
  if (std::ranges::contains(allowed, spec().dtype)) return absl::OkStatus();
  const auto name = [](std::string* text, DType dtype) { *text += DTypeName(dtype); };
  return RefuseArray(array, "of " + absl::StrJoin(allowed, " or ", name));
}

absl::Status CallChecker::CheckFits32Bits(CallArray& array, Term count, std::string_view what) {
  WEFT_ASSIGN_OR_RETURN(
      count,
      checker_.Sound(
          "call",
          formulas().Apply(
              Formula::Op::kAtMost, count, {INT32_MAX},
              absl::StrCat(spec().name, " of ", Quote(array.data.name), " needs ", what, " of ",
                           kValueMark, ", and its library counts in 32 bits, up to ", kBoundMark)),
          array.data.name));
  array.view.offset = formulas().After(array.view.offset, count);
  return absl::OkStatus();
}

absl::StatusOr<bool> CallChecker::Flag(std::string_view argument) const {
  const v1::Call::Value* value = Find(argument);
  if (value == nullptr) return false;
  const absl::StatusOr<std::string> flag = ToElement(value->scalar(), {.dtype = DType::kBool});
  if (flag.ok()) return flag->front() != 0;
  return Refuse(absl::StrCat("with a bad ", argument), "it must be true or false");
}

absl::StatusOr<size_t> CallChecker::Word(std::string_view argument,
                                         std::initializer_list<std::string_view> words) const {
  const v1::Call::Value* value = Find(argument);
  for (const std::string_view& word : words) {
    if (value == nullptr || absl::EqualsIgnoreCase(value->word(), word))
      return &word - words.begin();
  }
  return Refuse(absl::StrCat("with ", argument, " = ", Quote(value->word())),
                absl::StrCat("it must be ", absl::StrJoin(words, " or ")));
}

absl::Status CallChecker::TakeTriangle() {
  WEFT_ASSIGN_OR_RETURN(spec().upper, Word("uplo", {"lower", "upper"}));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> CallChecker::Axes() const {
  const v1::Call::Value* value = Find("axes");
  if (value == nullptr) return std::vector<int64_t>();
  if (value->scalar().has_integer()) return std::vector{value->scalar().integer()};
  const auto& axes = value->numbers().values();
  if (!axes.empty()) return std::vector(axes.begin(), axes.end());
  return Refuse("with bad axes", "give an integer, or a list of them");
}

absl::Status CallChecker::Permute(CallArray& array, std::span<const size_t> axes) const {
  if (array.view.reshaped) {
    return Refuse(absl::StrCat("with ", array.argument, " = a reshape of ", Quote(array.data.name),
                               " that needs a copy"),
                  "copy it to other data first", array.data.name);
  }
  array.view = Transpose(array.view, axes);
  return absl::OkStatus();
}

absl::Status CallChecker::SwapLastTwo(CallArray& array) const {
  std::vector<size_t> axes(array.view.SeenShape().size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.back(), axes.end()[-2]);
  return Permute(array, axes);
}

absl::Status CallChecker::Add(CallArray array, Access access, Takes takes) {
  const View& view = array.view;
  const bool has_rows =
      takes == Takes::kRows && view.NeedsStrides() && view.shape.size() >= 2 &&
      (view.strides.back() == 1 || view.shape.back() == Term{1}) &&
      (view.strides.end()[-2] >= Most(view.shape.back()) || view.shape.end()[-2] == Term{1});
  const bool is_taken = has_rows || (takes == Takes::kAnyStrides && !view.reshaped);
  checker_.SetView(array.data, std::move(array.view));
  WEFT_ASSIGN_OR_RETURN(const DenseArray added, checker_.AddOperand(array.data, access));
  if (is_taken) checker_.task().operands.back().is_packed = false;
  if (takes == Takes::kScratch) checker_.Pack(added.operand);
  ++work_.array_count;
  return absl::OkStatus();
}

absl::StatusOr<CallTask::Factor> CallChecker::Factor(std::string_view argument,
                                                     int64_t by_default) {
  const ElementType type{.dtype = FactorType(spec().dtype)};
  const v1::Call::Value* value = Find(argument);
  if (value != nullptr && value->has_data()) {
    WEFT_ASSIGN_OR_RETURN(const CallArray array, Array(argument, 0));
    if (array.type != type || formulas().Product(array.shape) != Term{1})
      return RefuseArray(array, "one " + type.Name());
    WEFT_ASSIGN_OR_RETURN(const DenseArray added, checker_.AddOperand(array.data, Access::kRead));
    if (array.data.view) checker_.Pack(added.operand);
    return added.operand;
  }
  if (value != nullptr && value->has_parameter()) {
    WEFT_ASSIGN_OR_RETURN(const NamedValue named, checker_.FindValue(value->parameter()));
    if (named.dtype != type.dtype) {
      return Refuse(absl::StrCat("with ", argument, " = ", Quote(value->parameter()), ", which is ",
                                 DTypeName(named.dtype)),
                    absl::StrCat("make it a parameter of ", type.Name()));
    }
    if (const auto* parameter = std::get_if<ParameterId>(&named.source)) return *parameter;
    return std::get<std::string>(named.source);
  }
  v1::Scalar fallback;
  fallback.set_integer(by_default);
  return checker_.Explain(argument, ToElement(value == nullptr ? fallback : value->scalar(), type));
}

absl::Status CallChecker::AddFactors(bool has_beta, bool keeps_some) {
  WEFT_ASSIGN_OR_RETURN(work_.factors.emplace_back(), Factor("alpha", 1));
  if (!has_beta) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(work_.factors.emplace_back(), Factor("beta", 0));
  const auto* beta = std::get_if<std::string>(&work_.factors.back());
  if (beta != nullptr && IsZero(*beta, spec().dtype) && !keeps_some)
    checker_.task().operands[work_.array_count - 1].access = Access::kWrite;
  return absl::OkStatus();
}

void CallChecker::SetExtents(Term m, Term n, Term k) {
  std::tie(spec().m, spec().n, spec().k) = std::tuple(Most(m), Most(n), Most(k));
  if (!m.is_known() || !n.is_known() || !k.is_known())
    work_.extents = checker_.builder().graph().term_lists.Add({m, n, k});
}

absl::Status CallChecker::Finish() {
  checker_.task().work = std::move(work_);
  return absl::OkStatus();
}

}  // namespace weft::check
