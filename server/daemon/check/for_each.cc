#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/task_checker.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

constexpr size_t kMaxBodyBytes = 1 << 20;

// "S" of "S.row_start", and "x" of "x".
std::string_view Head(std::string_view name) { return name.substr(0, name.find('.')); }

bool IsBodyName(std::string_view name) {
  const std::string_view head = Head(name);
  return IsIdentifier(head) && (head == name || IsIdentifier(name.substr(head.size() + 1)));
}

class ForEachChecker {
 public:
  ForEachChecker(TaskChecker& checker, const v1::ForEach& message)
      : checker_(checker), message_(message) {}

  absl::Status Run() {
    if (message_.body().size() > kMaxBodyBytes) {
      return checker_.Refuse(absl::StrCat("has a body of over ", kMaxBodyBytes, " bytes"),
                             "put the code in a function of a module, and call that");
    }
    WEFT_RETURN_IF_ERROR(AddRanges());
    WEFT_RETURN_IF_ERROR(AddArrays());
    if (has_late_range_) GuessCount();
    WEFT_RETURN_IF_ERROR(AddValues());
    WEFT_ASSIGN_OR_RETURN(work_.arguments, FinishArguments(checker_, arguments_));
    // The braces let the body declare an alias's name again.
    kernel_.body =
        aliases_.empty() ? message_.body() : absl::StrCat(prologue_, "{", message_.body(), "\n;}");
    const uint32_t line = message_.body_line() != 0 ? message_.body_line() : checker_.task().line;
    work_.kernel = checker_.UseKernel(std::move(kernel_), line);
    checker_.task().work = work_;
    return absl::OkStatus();
  }

 private:
  struct NamedArray {
    std::string name;
    DenseArray array;
  };

  bool IsIndex(std::string_view name) const {
    return name.size() == 1 && std::string_view("ijkl").substr(0, kernel_.rank).contains(name[0]);
  }

  using Ranges = std::vector<std::pair<Term, Term>>;

  absl::StatusOr<Ranges> RangesOfData(const v1::DataRef& ref) {
    WEFT_ASSIGN_OR_RETURN(const NamedData data, checker_.Find(ref));
    WEFT_RETURN_IF_ERROR(checker_.CheckIsArray(data));
    const Graph& graph = checker_.builder().graph();
    const View view = data.ViewIn(graph);
    Ranges ranges;
    for (const Term extent : view.SeenShape())
      ranges.emplace_back(Term{0}, formulas_.After(extent, view.offset));
    const auto has_step = [](const v1::View::Index& index) {
      return index.step() != 0 && index.step() != 1;
    };
    if (ref.views_size() != 1 || !ref.views(0).has_slice() ||
        std::ranges::any_of(ref.views(0).slice().indices(), has_step))
      return ranges;
    for (const v1::Operand& operand : message_.operands()) {
      if (operand.data().views().empty()) continue;
      WEFT_ASSIGN_OR_RETURN(const NamedData other, checker_.Find(operand.data()));
      if (other.variable == data.variable && other.tile == data.tile && other.ViewIn(graph) == view)
        return ranges;
    }
    const auto& indices = ref.views(0).slice().indices();
    for (int d = 0; d < indices.size(); ++d) {
      if (indices[d].has_at())
        ranges.emplace(ranges.begin() + d, Term{0}, formulas_.After({1}, view.offset));
      if (!indices[d].has_at() && !indices[d].has_begin()) continue;
      WEFT_ASSIGN_OR_RETURN(
          const Term begin,
          checker_.ToTerm(indices[d].has_at() ? indices[d].at() : indices[d].begin()));
      ranges[d].first = begin;
    }
    return ranges;
  }

  // Returns the start and the extent of each.
  absl::StatusOr<Ranges> GivenRanges() {
    if (message_.has_over_data()) return RangesOfData(message_.over_data());
    Ranges ranges;
    for (const v1::Range& range : message_.over()) {
      WEFT_ASSIGN_OR_RETURN(const Term begin, range.has_begin_expression()
                                                  ? checker_.ToTerm(range.begin_expression())
                                                  : Term{range.begin()});
      WEFT_ASSIGN_OR_RETURN(const Term end, range.has_end_expression()
                                                ? checker_.ToTerm(range.end_expression())
                                                : Term{range.end()});
      if (begin.is_known() && end.is_known()) {
        const auto extent = std::clamp<__int128>(__int128{end.number} - begin.number, 0, INT64_MAX);
        ranges.emplace_back(begin, Term{static_cast<int64_t>(extent)});
        continue;
      }
      const std::optional<int64_t> fixed = formulas_.Difference(end, begin);
      ranges.emplace_back(
          begin, formulas_.Max(fixed ? Term{*fixed} : formulas_.Subtract(end, begin), {0}));
    }
    return ranges;
  }

  absl::Status AddRanges() {
    // This leaves a margin, so that rounding the count up to whole blocks can't overflow.
    constexpr int64_t kMostIndices = int64_t{1} << 62;
    WEFT_ASSIGN_OR_RETURN(Ranges ranges, GivenRanges());
    if (ranges.size() > kMaxIndices) {
      return checker_.Refuse(
          absl::StrCat("runs over ", ranges.size(), " dimensions; the most is ", kMaxIndices),
          "run it over a reshape, or loop over the others in its body");
    }
    kernel_.rank = ranges.size();
    Term count = {std::ranges::contains(ranges, Term{0}, &Ranges::value_type::second) ? 0 : 1};
    for (const auto& [begin, extent] : ranges) {
      if (count != Term{0}) count = formulas_.Multiply(count, extent);
    }
    has_late_range_ = checker_.builder().graph().formulas.InputsOf(count) != 0;
    if (!has_late_range_ && (!count.is_known() || count.number > kMostIndices))
      return checker_.Refuse("runs over more than 2^62 indices", "make its ranges smaller");
    work_.count = formulas_.BoundsOf(count).most;
    if (has_late_range_) {
      count = formulas_.Apply(Formula::Op::kAtMost, count, {kMostIndices},
                              "it runs over more than 2^62 indices");
      // Only the first extent may be 0.
      if (ranges.size() > 1)
        ranges[0].second = formulas_.Multiply(ranges[0].second, formulas_.Min(count, {1}));
      ranges[0].second = formulas_.After(ranges[0].second, count);
      for (auto& [begin, extent] : std::span(ranges).subspan(1))
        extent = formulas_.Max(extent, {1});
    }
    for (const auto& [begin, extent] : ranges) {
      AppendTerm(arguments_, begin);
      AppendTerm(arguments_, extent);
    }
    return absl::OkStatus();
  }

  // The count only picks the number of blocks. A range is seldom larger than every operand.
  void GuessCount() {
    int64_t guess = int64_t{1} << 17;
    for (const NamedArray& named : arrays_)
      guess = std::max(guess, ElementCount(named.array.shape));
    work_.count = std::clamp<int64_t>(work_.count, 1, guess);
  }

  static const std::string& NameOf(const v1::Operand& operand) {
    return operand.name().empty() ? operand.data().name() : operand.name();
  }

  // Makes a second name for the same elements an alias of the first, so that the body is read and
  // compiled as one that names them once. The last operand is the array's.
  bool MergeIfRepeated(const std::string& name, const DenseArray& array) {
    Operands& operands = checker_.task().operands;
    const Graph& graph = checker_.builder().graph();
    const auto same = std::ranges::find_if(arrays_, [&](const NamedArray& other) {
      return other.array.piece == array.piece && !other.name.contains('.') &&
             graph.views[operands[other.array.operand].view] == graph.views[operands.back().view];
    });
    if (same == arrays_.end() || !IsIdentifier(name) || IsIndex(name)) return false;
    Operand& first = operands[same->array.operand];
    const Operand& second = operands.back();
    const auto only_reads = [](const Operand& one) {
      return one.access == Access::kRead && one.declared == Operand::Declared::kAccess;
    };
    if (first.access == Access::kReduce || second.access == Access::kReduce ||
        (name != same->name && (only_reads(first) && only_reads(second))))
      return false;
    if (first.access != second.access) {
      first.access = Access::kUpdate;
      first.declared = Operand::Declared::kAccess;
    } else {
      first.declared = std::max(first.declared, second.declared);
    }
    operands.pop_back();
    if (name != same->name && aliases_.insert(name).second)
      absl::StrAppend(&prologue_, "auto& ", name, " = ", same->name, "; ");
    return true;
  }

  absl::Status AddOperand(const v1::Operand& operand) {
    const std::string& name = NameOf(operand);
    return checker_.AddOperands(
        operand, /*in_body=*/true, [&](std::string_view member, const DenseArray& array) {
          if (!member.empty() || !MergeIfRepeated(name, array))
            arrays_.push_back({member.empty() ? name : absl::StrCat(name, ".", member), array});
          return absl::OkStatus();
        });
  }

  // Whether a name in the body stands for data of the graph that the task doesn't list.
  bool IsUnlistedData(std::string_view name) const {
    const auto found = checker_.scope().data.find(name);
    if (found == checker_.scope().data.end() || found->second.kind == NamedData::Kind::kToken)
      return false;
    const NamedData& data = found->second;
    bool declares = false;
    for (const v1::Operand& operand : message_.operands()) {
      if (Head(NameOf(operand)) == name) return false;
      declares |= operand.access() != v1::Operand::ACCESS_UNSPECIFIED &&
                  operand.access() != v1::Operand::REDUCE;
    }
    if (IsIndex(name) || checker_.scope().FindValue(name) != nullptr ||
        std::ranges::contains(message_.constants(), name, &v1::Constant::name))
      return false;
    const NameUse use = UseOfName(message_.body(), name);
    const bool is_scalar = data.kind == NamedData::Kind::kArray &&
                           data.LayoutIn(checker_.builder().graph()).shape.empty();
    if (use.is_declared || (is_scalar && use.is_called)) return false;
    // A task that lists its data may be using the name for something else.
    const auto is_listed = [&](const NamedArray& named) {
      return named.array.piece.variable == data.variable;
    };
    return !declares || (std::ranges::none_of(arrays_, is_listed) &&
                         !checker_.builder().ModulesDeclare(checker_.scope().modules, name));
  }

  absl::Status AddArrays() {
    for (const v1::Operand& operand : message_.operands())
      WEFT_RETURN_IF_ERROR(AddOperand(operand));
    for (const std::string_view name : checker_.builder().NamesIn(message_.body())) {
      if (!IsUnlistedData(name)) continue;
      v1::Operand operand;
      operand.mutable_data()->set_name(name);
      WEFT_RETURN_IF_ERROR(AddOperand(operand));
    }
    // Sorting lets tasks that list their arrays in different orders share a kernel, and puts a
    // bundle's members together.
    std::ranges::sort(arrays_, {}, &NamedArray::name);
    // A bundle may be listed twice.
    const auto same = [](const NamedArray& a, const NamedArray& b) {
      return a.name == b.name && a.array.piece == b.array.piece && !a.array.view && !b.array.view;
    };
    arrays_.erase(std::ranges::unique(arrays_, same).begin(), arrays_.end());
    for (const NamedArray& named : arrays_) {
      WEFT_RETURN_IF_ERROR(CheckArrayName(named));
      WEFT_RETURN_IF_ERROR(AddArray(named));
    }
    return absl::OkStatus();
  }

  absl::Status CheckArrayName(const NamedArray& named) {
    const auto refuse = [&](std::string_view why) {
      return checker_.Refuse(absl::StrCat("calls an operand ", Quote(named.name), ", ", why),
                             absl::StrCat("give it another name in the body, as in read: {other: ",
                                          Quote(named.array.name), "}"),
                             named.array.name);
    };
    if (!IsBodyName(named.name)) return refuse("which C++ doesn't allow for a variable");
    if (IsIndex(Head(named.name))) return refuse("which is one of its indices");
    if (aliases_.contains(Head(named.name))) return refuse("which is already the name of another");
    if (kernel_.names.empty()) return absl::OkStatus();
    const std::string& previous = kernel_.names.back().name;
    if (previous != named.name && previous != Head(named.name)) return absl::OkStatus();
    return refuse("which is already the name of another");
  }

  absl::Status AddArray(const NamedArray& named) {
    const DenseArray& array = named.array;
    Operand& operand = checker_.task().operands[array.operand];
    const bool is_inferred = operand.declared == Operand::Declared::kNothing;
    BodyName& name = kernel_.names.emplace_back(
        BodyName{.name = named.name,
                 .kind = operand.access == Access::kRead && !is_inferred ? BodyName::Kind::kRead
                                                                         : BodyName::Kind::kWrite,
                 .type = *array.type,
                 .rank = static_cast<uint32_t>(array.shape.size()),
                 .is_inferred = is_inferred});
    if (operand.access == Access::kReduce) {
      const Operator* op = checker_.builder().ElementOperator(operand.reduction);
      if (op == nullptr) {
        return checker_.Refuse(
            absl::StrCat("reduces ", Quote(array.name), " with ",
                         Quote(checker_.builder().graph().reductions[operand.reduction].name),
                         ", whose kernels can't combine single elements"),
            "define the operator by two expressions, or reduce in a kernel task", array.name);
      }
      name.kind = BodyName::Kind::kReduce;
      name.op = *op;
    }
    AppendRelocation(arguments_, Relocation::Kind::kOperand, array.operand, sizeof(uint64_t));
    for (const Term extent : array.view ? array.view->SeenShape() : ToTerms(array.shape))
      AppendTerm(arguments_, extent);
    name.is_strided = array.view && array.view->NeedsStrides() && operand.access != Access::kReduce;
    if (!name.is_strided) return absl::OkStatus();
    operand.is_packed = false;
    for (const int64_t stride : array.view->strides) AppendTerm(arguments_, {stride});
    return absl::OkStatus();
  }

  // Adds only the values that the body mentions, so that tasks that differ in the rest share a
  // kernel.
  absl::Status AddValues() {
    absl::flat_hash_map<std::string_view, NamedValue> constants;
    for (const v1::Constant& constant : message_.constants()) {
      WEFT_ASSIGN_OR_RETURN(const Term value, constant.has_expression()
                                                  ? checker_.ToTerm(constant.expression())
                                                  : Term{constant.value()});
      NamedValue& named = constants[constant.name()] = {DType::kI64, value.formula};
      if (value.is_known()) named.source = BytesOf(value.number);
    }
    for (const std::string_view name : checker_.builder().NamesIn(message_.body())) {
      const auto constant = constants.find(name);
      const NamedValue* value =
          constant != constants.end() ? &constant->second : checker_.scope().FindValue(name);
      const auto head = [](const NamedArray& named) { return Head(named.name); };
      if (value == nullptr || aliases_.contains(name) ||
          std::ranges::binary_search(arrays_, name, {}, head))
        continue;
      if (IsIndex(name)) {
        return checker_.Refuse(
            absl::StrCat(
                "uses ", Quote(name),
                ", which is both one of its indices and a size, parameter or loop variable"),
            "rename the latter: i, j, k and l are the indices of a for_each");
      }
      BodyName::Kind kind = BodyName::Kind::kValue;
      if (const auto* index = std::get_if<NamedValue::LoopIndex>(&value->source)) {
        kind = BodyName::Kind::kLoopIndex;
        AppendRelocation(arguments_, Relocation::Kind::kLoopIndex, index->depth,
                         2 * sizeof(uint64_t));
      } else {
        AppendValue(arguments_, *value);
        Align(arguments_, kArgumentAlignment);
      }
      kernel_.names.push_back(
          {.name = std::string(name), .kind = kind, .type = {.dtype = value->dtype}});
    }
    return absl::OkStatus();
  }

  TaskChecker& checker_;
  const v1::ForEach& message_;
  FormulaBuilder& formulas_ = checker_.builder().formulas();
  std::vector<NamedArray> arrays_;
  absl::flat_hash_set<std::string> aliases_;
  std::string prologue_;
  bool has_late_range_ = false;
  ForEachKernel kernel_;
  DraftArguments arguments_;
  ForEachTask work_;
};

}  // namespace

absl::Status CheckForEach(TaskChecker& checker, const v1::ForEach& message) {
  return ForEachChecker(checker, message).Run();
}

}  // namespace weft::check
