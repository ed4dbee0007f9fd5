// Slices, reshapes and transposes.

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/task_checker.h"

namespace weft::check {
namespace {

class ViewChecker {
 public:
  ViewChecker(TaskChecker& checker, std::string_view name, View view)
      : checker_(checker),
        formulas_(checker.builder().formulas()),
        name_(name),
        view_(std::move(view)) {}

  absl::Status Apply(const v1::View& step) {
    if (view_.reshaped)
      return Refuse("takes a view of a reshape of",
                    "that reshape needs a copy, so copy it to other data first");
    if (step.has_slice()) return Slice(step.slice());
    if (step.has_reshape())
      return Reshape({step.reshape().values().begin(), step.reshape().values().end()});
    if (!step.has_transpose())
      return Refuse("takes an empty view of", "give a slice, a reshape or a transpose");
    WEFT_ASSIGN_OR_RETURN(
        const std::vector<size_t> axes,
        ToPermutation(checker_, step.transpose().values(), view_.shape.size(), name_));
    view_ = Transpose(view_, axes);
    return absl::OkStatus();
  }

  View& view() { return view_; }

 private:
  absl::Status Refuse(std::string_view problem, std::string_view advice) const {
    return checker_.Refuse(absl::StrCat(problem, " ", Quote(name_)), advice, name_);
  }

  absl::StatusOr<Term> Inside(Term position, Term extent, size_t dimension, std::string_view role) {
    const std::string where = absl::StrCat(" in dimension ", dimension, " of ", Quote(name_));
    const bool is_index = role == "index";
    return checker_.Sound(
        "slice",
        formulas_.Within(
            position, {0}, is_index ? formulas_.Subtract(extent, {1}) : extent,
            absl::StrCat("the ", role, " ", kValueMark, where, " is not from 0 to ", kBoundMark)),
        name_);
  }

  absl::Status Slice(const v1::View::Indices& slice) {
    if (std::cmp_greater(slice.indices_size(), view_.shape.size())) {
      return Refuse(absl::StrCat("gives ", slice.indices_size(), " indices to"),
                    absl::StrCat("it has ", view_.shape.size(), " dimensions"));
    }
    View result = {.offset = view_.offset};
    for (int d = 0; d < std::ssize(view_.shape); ++d) {
      const v1::View::Index& index =
          d < slice.indices_size() ? slice.indices(d) : v1::View::Index::default_instance();
      Term first;
      if (index.has_at()) {
        WEFT_ASSIGN_OR_RETURN(first, checker_.ToTerm(index.at()));
        WEFT_ASSIGN_OR_RETURN(first, Inside(first, view_.shape[d], d, "index"));
      } else {
        WEFT_ASSIGN_OR_RETURN(first, AddRange(index, d, result));
      }
      result.offset = formulas_.Add(result.offset, formulas_.Multiply(first, {view_.strides[d]}));
    }
    WEFT_ASSIGN_OR_RETURN(result.offset, checker_.Sound("slice", result.offset));
    view_ = std::move(result);
    return absl::OkStatus();
  }

  // Adds a dimension to the result, and returns the position of its first element.
  absl::StatusOr<Term> AddRange(const v1::View::Index& index, size_t d, View& result) {
    const Term extent = view_.shape[d];
    WEFT_ASSIGN_OR_RETURN(const Term begin,
                          index.has_begin() ? checker_.ToTerm(index.begin()) : Term{0});
    WEFT_ASSIGN_OR_RETURN(const Term end, index.has_end() ? checker_.ToTerm(index.end()) : extent);
    WEFT_ASSIGN_OR_RETURN(const Term low, Inside(begin, extent, d, "start"));
    WEFT_ASSIGN_OR_RETURN(const Term high, Inside(end, extent, d, "end"));
    const int64_t most = std::max<int64_t>(formulas_.BoundsOf(extent).most, 1);
    Term length = formulas_.Max(formulas_.Subtract(high, low), {0});
    if (const std::optional<int64_t> fixed = formulas_.Difference(end, begin))
      length = {std::clamp<int64_t>(*fixed, 0, most)};
    // A step beyond the extent gives one element, as the extent itself does.
    const int64_t step = index.step() == 0 ? 1 : std::clamp(index.step(), -most, most);
    result.shape.push_back(formulas_.Apply(Formula::Op::kCeilDivide, length, {std::abs(step)}));
    result.strides.push_back(view_.strides[d] * (result.shape.back() == Term{1} ? 1 : step));
    result.offset = formulas_.After(formulas_.After(result.offset, low), high);
    return step > 0 ? low : formulas_.Max(formulas_.Subtract(high, {1}), {0});
  }

  absl::Status Reshape(Extents shape) {
    if (!view_.has_known_shape())
      return Refuse("reshapes a slice whose size is known only at run time, of",
                    "reshape it first, and then slice it");
    const int64_t count = ElementCount(MostOf({}, view_.shape));
    const std::string wanted = absl::StrJoin(shape, ", ");
    int64_t given = 1;
    bool is_sound = shape.size() <= kMaxRank && std::ranges::count(shape, -1) <= 1;
    for (const int64_t extent : shape)
      is_sound &= extent == -1 || (extent >= 0 && !__builtin_mul_overflow(given, extent, &given));
    if (const auto open = std::ranges::find(shape, -1);
        is_sound && open != shape.end() && given > 0)
      given *= * open = count / given;
    if (!is_sound || given != count || std::ranges::contains(shape, -1)) {
      return Refuse(absl::StrCat("gives the shape [", wanted, "] to ", count, " elements of"),
                    absl::StrCat("a reshape keeps the number of elements, in up to ", kMaxRank,
                                 " dimensions"));
    }
    if (std::optional<View> strided = weft::Reshape(view_, shape)) {
      view_ = *std::move(strided);
    } else {
      view_.reshaped = std::move(shape);
    }
    return absl::OkStatus();
  }

  TaskChecker& checker_;
  FormulaBuilder& formulas_;
  const std::string_view name_;
  View view_;
};

}  // namespace

absl::StatusOr<std::vector<size_t>> ToAxes(const TaskChecker& checker,
                                           std::span<const int64_t> given, size_t rank,
                                           std::string_view name) {
  std::vector<size_t> axes;
  for (const int64_t axis : given) {
    const size_t own = axis < 0 ? axis + rank : axis;
    if (own >= rank || std::ranges::contains(axes, own)) {
      return checker.Refuse(absl::StrCat("names the axes [", absl::StrJoin(given, ", "), "] of ",
                                         Quote(name), ", which has ", rank),
                            "axes count from 0, or back from -1, and none is named twice", name);
    }
    axes.push_back(own);
  }
  return axes;
}

absl::StatusOr<std::vector<size_t>> ToPermutation(const TaskChecker& checker,
                                                  std::span<const int64_t> given, size_t rank,
                                                  std::string_view name) {
  WEFT_ASSIGN_OR_RETURN(std::vector<size_t> axes, ToAxes(checker, given, rank, name));
  for (size_t d = rank; given.empty() && d-- > 0;) axes.push_back(d);
  if (axes.size() == rank) return axes;
  return checker.Refuse(
      absl::StrCat("transposes ", Quote(name), " by ", axes.size(), " axes, but it has ", rank),
      "name each axis once, or none to reverse them", name);
}

absl::Status TaskChecker::ApplyViews(const v1::DataRef& ref, NamedData& data) {
  WEFT_RETURN_IF_ERROR(CheckIsArray(data));
  ViewChecker views(*this, data.name, data.ViewIn(builder_.graph()));
  for (const v1::View& step : ref.views()) WEFT_RETURN_IF_ERROR(views.Apply(step));
  SetView(data, std::move(views.view()));
  return absl::OkStatus();
}

void TaskChecker::SetView(NamedData& data, View view) const {
  // The stride of a single element means nothing, so equal views needn't agree on it.
  if (view.has_known_shape() && view.IsDense()) view.strides = DenseStrides(MostOf({}, view.shape));
  const bool is_whole = view == View::Whole(data.BaseShape(builder_.graph()));
  data.view = is_whole ? nullptr : std::make_shared<View>(std::move(view));
}

ViewId TaskChecker::Keep(const NamedData& data) {
  if (data.view == nullptr) return {};
  task_.is_plain = false;
  return builder_.graph().views.Add(*data.view);
}

}  // namespace weft::check
