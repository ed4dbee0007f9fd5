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
    WEFT_RETURN_IF_ERROR(AddValues());
    WEFT_ASSIGN_OR_RETURN(work_.arguments, FinishArguments(checker_, arguments_));
    kernel_.body = message_.body();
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

  absl::Status AddRanges() {
    if (message_.over_size() > kMaxRank) {
      return checker_.Refuse(
          absl::StrCat("runs over ", message_.over_size(), " dimensions; the most is ", kMaxRank),
          "loop over the others in its body");
    }
    kernel_.rank = message_.over_size();
    work_.count = 1;
    bool empty = false;
    bool overflow = false;
    for (const v1::Range& range : message_.over()) {
      int64_t extent = 0;
      if (range.end() <= range.begin()) {
        empty = true;
      } else {
        overflow |= __builtin_sub_overflow(range.end(), range.begin(), &extent);
      }
      overflow |= __builtin_mul_overflow(work_.count, extent, &work_.count);
      arguments_.bytes += BytesOf(range.begin());
      arguments_.bytes += BytesOf(extent);
    }
    // A margin, so that rounding the count up to whole blocks can't overflow either.
    if (empty || (!overflow && work_.count <= int64_t{1} << 62)) return absl::OkStatus();
    return checker_.Refuse("runs over more than 2^62 indices", "make its ranges smaller");
  }

  static const std::string& NameOf(const v1::Operand& operand) {
    return operand.name().empty() ? operand.data().name() : operand.name();
  }

  absl::Status AddOperand(const v1::Operand& operand) {
    const std::string& name = NameOf(operand);
    return checker_.AddOperands(
        operand, /*in_body=*/true, [&](std::string_view member, const DenseArray& array) {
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
    // Naming data twice is no fault by itself; FinishOperands refuses it if the task changes it.
    const auto same = [](const NamedArray& a, const NamedArray& b) {
      return a.name == b.name && a.array.piece == b.array.piece;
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
    if (kernel_.names.empty()) return absl::OkStatus();
    const std::string& previous = kernel_.names.back().name;
    if (previous != named.name && previous != Head(named.name)) return absl::OkStatus();
    return refuse("which is already the name of another");
  }

  absl::Status AddArray(const NamedArray& named) {
    const DenseArray& array = named.array;
    const Operand& operand = checker_.task().operands[array.operand];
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
    for (const int64_t extent : array.shape) arguments_.bytes += BytesOf(extent);
    return absl::OkStatus();
  }

  // Adds only the values that the body mentions, so that tasks that differ in the rest share a
  // kernel.
  absl::Status AddValues() {
    absl::flat_hash_map<std::string_view, NamedValue> constants;
    for (const v1::Constant& constant : message_.constants()) {
      constants[constant.name()] = {DType::kI64, BytesOf(constant.value())};
    }
    for (const std::string_view name : checker_.builder().NamesIn(message_.body())) {
      const auto constant = constants.find(name);
      const NamedValue* value =
          constant != constants.end() ? &constant->second : checker_.scope().FindValue(name);
      const auto head = [](const NamedArray& named) { return Head(named.name); };
      if (value == nullptr || std::ranges::binary_search(arrays_, name, {}, head)) continue;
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
  std::vector<NamedArray> arrays_;
  ForEachKernel kernel_;
  DraftArguments arguments_;
  ForEachTask work_;
};

}  // namespace

absl::Status CheckForEach(TaskChecker& checker, const v1::ForEach& message) {
  return ForEachChecker(checker, message).Run();
}

}  // namespace weft::check
