#include "server/compiler/arguments.h"

#include <algorithm>
#include <cstring>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/scalar.h"
#include "core/footprint/task_launch.h"
#include "core/memory/range_allocator.h"
#include "server/compiler/signature.h"

namespace weft {
namespace {

using Passed = ArgumentType::Kind;

// An argument whose value decides whether it fits.
struct Narrowing {
  uint32_t argument = 0;
  uint32_t at = 0;
  DType from = DType::kI64;
  DType to = DType::kI64;
  bool is_number = false;
  bool has_either_sign = false;  // PTX doesn't tell.
};

template <typename T>
ExactReal Load(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

// The checker has widened it to 8 bytes.
ExactReal NumberIn(std::string_view bytes, DType dtype) {
  return IsReal(dtype)          ? Load<double>(bytes)
         : dtype == DType::kU64 ? Load<uint64_t>(bytes)
                                : Load<int64_t>(bytes);
}

bool Append(ExactReal number, const Narrowing& narrowing, std::string& bytes) {
  constexpr int kToUnsigned = Number(DType::kU8) - Number(DType::kI8);
  return AppendScalar(number, 0, Number(narrowing.to), bytes) ||
         (narrowing.has_either_sign &&
          AppendScalar(number, 0, Number(narrowing.to) + kToUnsigned, bytes));
}

class Binder {
 public:
  explicit Binder(Graph& graph) : graph_(graph), narrowings_(graph.kernels.size()) {}

  absl::Status BindKernel(KernelId id, const std::vector<KernelRecord>& records) {
    Kernel& kernel = graph_.kernels[id];
    auto* global = std::get_if<GlobalKernel>(&kernel.code);
    if (global == nullptr) return absl::OkStatus();
    const KernelRecord none;
    const KernelRecord& record = records.empty() ? none : records.back();
    const bool has_source = !record.signature.empty();
    if (has_source) WEFT_RETURN_IF_ERROR(CheckSignature(kernel, record.signature));
    const std::vector<Reading::Parameter>& parameters = record.reading.parameters;
    if (!has_source && !parameters.empty() && parameters.size() != global->arguments.size()) {
      return KernelError(kernel,
                         absl::StrCat("kernel \"", global->name, "\" takes ", parameters.size(),
                                      " arguments, but is given ", global->arguments.size()));
    }
    uint32_t at = 0;
    for (uint32_t number = 0; number < global->arguments.size(); ++number) {
      ArgumentType& argument = global->arguments[number];
      std::optional<DType> wanted = has_source           ? NumberTypeOf(record.signature[number])
                                    : parameters.empty() ? std::nullopt
                                                         : parameters[number].dtype;
      // In PTX a pointer looks like any integer of its size.
      if (!has_source && argument.kind == Passed::kScalarData && wanted == DType::kI64)
        wanted.reset();
      if (has_source && record.signature[number].is_const) global->const_pointers.push_back(at);
      WEFT_RETURN_IF_ERROR(
          Bind(id,
               {number, at, argument.type.dtype, wanted.value_or(argument.type.dtype), false,
                !has_source && wanted && IsInteger(*wanted)},
               wanted.has_value()));
      if (!has_source && !parameters.empty() && parameters[number].bytes != argument.bytes &&
          !std::ranges::contains(global->conversions, number, &Conversion::argument)) {
        return KernelError(kernel, absl::StrCat("argument ", number + 1, " of kernel \"",
                                                global->name, "\" has ", parameters[number].bytes,
                                                " bytes, but is given ", argument.bytes));
      }
      at += RoundUp(argument.bytes, kArgumentAlignment);
    }
    return absl::OkStatus();
  }

  absl::Status BindTask(TaskId id, LoopCounts loops) {
    auto* work = std::get_if<KernelTask>(&graph_.tasks[id].work);
    if (work == nullptr || narrowings_[work->kernel].empty()) return absl::OkStatus();
    const auto [known, is_new] = bound_.try_emplace(work->arguments.bytes.data());
    if (is_new) {
      std::string bytes(work->arguments.bytes);
      for (const Narrowing& narrowing : narrowings_[work->kernel]) {
        WEFT_RETURN_IF_ERROR(narrowing.is_number ? Convert(id, narrowing, bytes)
                                                 : Limit(id, *work, narrowing, loops));
      }
      known->second = bytes == work->arguments.bytes
                          ? work->arguments
                          : graph_.argument_pool.Replace(work->arguments, bytes);
    }
    work->arguments = known->second;
    return absl::OkStatus();
  }

 private:
  absl::Status Bind(KernelId id, Narrowing narrowing, bool is_number) {
    Kernel& kernel = graph_.kernels[id];
    auto& global = std::get<GlobalKernel>(kernel.code);
    ArgumentType& argument = global.arguments[narrowing.argument];
    const DType from = narrowing.from;
    DType to = narrowing.to;
    const auto refuse = [&](std::string_view problem) {
      return KernelError(
          kernel,
          absl::StrCat("argument ", narrowing.argument + 1, " of \"", global.name, "\" ", problem),
          "give it the very type of the kernel's parameter, as in {i32: 4}");
    };
    if (argument.drops_fraction && !IsInteger(to)) {
      return KernelError(
          kernel,
          absl::StrCat("argument ", narrowing.argument + 1, " of \"", global.name, "\" is ",
                       DTypeName(to),
                       ", but the task's expression would divide integers, and drop the fraction"),
          "write the number itself, or divide in the kernel");
    }
    if (argument.kind == Passed::kConstant) {
      argument.kind = Passed::kNumber;
      is_number = true;
      // Integers of one size serve for each other, as they do in C.
      if (IsInteger(from) && IsInteger(to) && DTypeBytes(from) == DTypeBytes(to))
        narrowing.to = to = from;
    }
    const bool is_loaded = argument.kind == Passed::kScalarData && is_number;
    if (!is_loaded && argument.kind != Passed::kNumber && argument.kind != Passed::kVariable) {
      if (argument.kind == Passed::kData || argument.kind == Passed::kScalarData)
        argument.kind = Passed::kReadPointer;
      return absl::OkStatus();
    }
    narrowing.is_number = std::exchange(argument.kind, Passed::kValue) == Passed::kNumber;
    if (narrowing.is_number && !is_number)
      return refuse("is a number with no type, and the module doesn't say which it needs");
    const bool are_integers = IsInteger(from) && IsInteger(to);
    if (narrowing.is_number || (!is_loaded && are_integers && DTypeBytes(to) < DTypeBytes(from))) {
      // The kernel takes the low bytes.
      narrowings_[id].push_back(narrowing);
      argument = {Passed::kValue, {to}, DTypeBytes(to)};
      return absl::OkStatus();
    }
    if (!is_loaded && (from == to || (are_integers && DTypeBytes(from) == DTypeBytes(to))))
      return absl::OkStatus();
    if (!CanConvert(from, to))
      return refuse(absl::StrCat("is ", DTypeName(to), ", but the task passes ", DTypeName(from)));
    if (IsOpaque(graph_, id))
      return refuse("needs converting, which Weft does only in code that it reads");
    if (!is_loaded && !Holds(to, from)) narrowings_[id].push_back(narrowing);
    global.conversions.push_back({narrowing.argument, from, to, is_loaded});
    return absl::OkStatus();
  }

  absl::Status DoesNotFit(TaskId id, const Narrowing& narrowing, std::string_view value) const {
    return MakeError(
        absl::StatusCode::kInvalidArgument, graph_.DetailsAt(id),
        absl::StrCat(graph_.TaskLabel(id), " passes ", value, " as argument ",
                     narrowing.argument + 1, ", which doesn't fit ", DTypeName(narrowing.to)));
  }

  absl::Status Convert(TaskId id, const Narrowing& narrowing, std::string& bytes) const {
    const ExactReal number = NumberIn(std::string_view(bytes).substr(narrowing.at), narrowing.from);
    std::string converted;
    if (!Append(number, narrowing, converted)) {
      return DoesNotFit(id, narrowing,
                        IsReal(narrowing.from) ? absl::StrCat(static_cast<double>(number))
                        : number < 0           ? absl::StrCat(static_cast<int64_t>(number))
                                               : absl::StrCat(static_cast<uint64_t>(number)));
    }
    bytes.replace(narrowing.at, converted.size(), converted);
    return absl::OkStatus();
  }

  // The planner has a formula fail outside the range.
  absl::Status AddRange(KernelId id, const Narrowing& narrowing) {
    auto& ranges = std::get<GlobalKernel>(graph_.kernels[id].code).ranges;
    if (std::ranges::contains(ranges, narrowing.at, &ArgumentRange::at)) return absl::OkStatus();
    const uint32_t bits = std::min(8 * DTypeBytes(narrowing.to), 62U);
    const int64_t half = int64_t{1} << (bits - 1);
    const bool is_signed = IsSigned(narrowing.to);
    ranges.push_back(
        {narrowing.argument,
         narrowing.at,
         narrowing.to,
         {is_signed ? -half : 0, (is_signed && !narrowing.has_either_sign ? half : 2 * half) - 1}});
    return absl::OkStatus();
  }

  // Sees to it that a parameter, or a loop's index, stays within the type.
  absl::Status Limit(TaskId id, const KernelTask& work, const Narrowing& narrowing,
                     LoopCounts loops) {
    const Relocation& relocation =
        *std::ranges::find(work.arguments.relocations, narrowing.at, &Relocation::at);
    if (relocation.kind == Relocation::Kind::kFormula) return AddRange(work.kernel, narrowing);
    const LoopCount most = relocation.kind == Relocation::Kind::kParameter
                               ? ParameterId{relocation.index}
                               : loops[relocation.index];
    if (const auto* count = std::get_if<int64_t>(&most)) {
      std::string ignored;
      if (*count == 0 || Append(*count - 1, narrowing, ignored)) return absl::OkStatus();
      return DoesNotFit(id, narrowing, absl::StrCat("a loop's index of up to ", *count - 1));
    }
    std::vector<Parameter::Limit>& limits = graph_.parameters[std::get<ParameterId>(most)].limits;
    if (!std::ranges::contains(limits, narrowing.to, &Parameter::Limit::dtype))
      limits.push_back({narrowing.to, work.kernel});
    return absl::OkStatus();
  }

  Graph& graph_;
  IdVector<KernelId, std::vector<Narrowing>> narrowings_;
  absl::flat_hash_map<const char*, TaskArguments>
      bound_;  // Tasks that are alike share their arguments.
};

}  // namespace

absl::Status BindArguments(const Readings& readings, Graph& graph) {
  Binder binder(graph);
  for (KernelId id{}; id < readings.NextId(); id = KernelId{Number(id) + 1})
    WEFT_RETURN_IF_ERROR(binder.BindKernel(id, readings[id]));
  return ForEachTaskInLoops(
      graph, [&](TaskId id, LoopCounts loops) { return binder.BindTask(id, loops); });
}

}  // namespace weft
