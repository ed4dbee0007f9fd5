// Kernel and capture tasks, which share their arguments.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "absl/container/btree_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/task_checker.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

constexpr uint32_t kPointerBytes = 8;
constexpr uint32_t kMaxBlockThreads = 1024;
constexpr uint32_t kMaxClusterBlocks = 16;
constexpr uint32_t kMaxSharedBytes = 227 * 1024;
constexpr uint32_t kMaxStructDepth = 16;

// One argument, or one field of a struct, laid out from offset 0.
struct Field {
  DraftArguments content;  // Empty for a token.
  size_t alignment = 1;
  ArgumentType::Kind kind = ArgumentType::Kind::kStruct;
  ElementType type = {.dtype = DType::kStruct};
  Extents shape;
  bool drops_fraction = false;

  bool IsData() const {
    return kind == ArgumentType::Kind::kReadPointer || kind == ArgumentType::Kind::kWritePointer ||
           kind == ArgumentType::Kind::kData || kind == ArgumentType::Kind::kScalarData;
  }
};

// Returns its offset.
uint32_t AppendField(DraftArguments& whole, const Field& field, size_t alignment) {
  Align(whole, alignment);
  const uint32_t at = whole.bytes.size();
  whole.bytes += field.content.bytes;
  for (const Relocation& relocation : field.content.relocations) {
    whole.relocations.push_back({at + relocation.at, relocation.kind, relocation.index});
  }
  return at;
}

Field ValueField(const NamedValue& value) {
  Field field{.alignment = DTypeBytes(value.dtype),
              .kind = ArgumentType::Kind::kValue,
              .type = {.dtype = value.dtype}};
  AppendValue(field.content, value);
  return field;
}

absl::StatusOr<Field> LiteralField(const TaskChecker& checker, const v1::Argument::Value& value) {
  if (const std::string& raw = value.value().raw(); value.dtype() == v1::STRUCT && !raw.empty()) {
    // A raw struct's members are unknown, so the struct is aligned as strictly as its size allows.
    return Field{.content = {.bytes = raw},
                 .alignment = size_t{1} << std::countr_zero(raw.size() | kPointerBytes)};
  }
  WEFT_ASSIGN_OR_RETURN(const DType dtype,
                        checker.Explain("argument", ToScalarType(value.dtype())));
  WEFT_ASSIGN_OR_RETURN(std::string bytes,
                        checker.Explain("argument", ToElement(value.value(), {.dtype = dtype})));
  return ValueField({dtype, std::move(bytes)});
}

bool Divides(const v1::Expression& expression) {
  const v1::Expression::Operation& operation = expression.operation();
  return expression.has_operation() && (operation.operator_() == v1::Expression::DIVIDE ||
                                        Divides(operation.left()) || Divides(operation.right()));
}

// Puts the offset in the pointer that `content` ends with.
absl::Status AddOffset(TaskChecker& checker, const v1::Expression& expression,
                       const DenseArray& array, DraftArguments& content) {
  FormulaBuilder& formulas = checker.builder().formulas();
  WEFT_ASSIGN_OR_RETURN(Term offset, checker.ToTerm(expression));
  const Term count =
      array.view ? formulas.Product(array.view->shape) : Term{ElementCount(array.shape)};
  WEFT_ASSIGN_OR_RETURN(
      offset, checker.Sound("offset",
                            formulas.Within(
                                offset, {0}, count,
                                absl::StrCat("the offset ", kValueMark, " into ", Quote(array.name),
                                             " is not from 0 to ", kBoundMark)),
                            array.name));
  content.bytes.resize(content.bytes.size() - kPointerBytes);
  AppendTerm(content, formulas.Multiply(offset, {array.type->bytes()}));
  checker.task().is_plain = false;
  return absl::OkStatus();
}

// Appends its addresses to `content`, which may be the field's own.
absl::Status AddOperand(TaskChecker& checker, const v1::Operand& operand, bool with_shape,
                        Field& field, DraftArguments& content) {
  field.alignment = kPointerBytes;
  return checker.AddOperands(
      operand, /*in_body=*/false,
      [&](std::string_view member, const DenseArray& array) -> absl::Status {
        AppendRelocation(content, Relocation::Kind::kOperand, array.operand, kPointerBytes);
        if (operand.has_offset())
          WEFT_RETURN_IF_ERROR(AddOffset(checker, operand.offset(), array, content));
        if (member.empty()) {
          field.kind = operand.access() == v1::Operand::READ ? ArgumentType::Kind::kReadPointer
                                                             : ArgumentType::Kind::kWritePointer;
          if (operand.access() == v1::Operand::ACCESS_UNSPECIFIED)
            field.kind = array.shape.empty() && !operand.has_offset()
                             ? ArgumentType::Kind::kScalarData
                             : ArgumentType::Kind::kData;
          field.type = *array.type;
          if (with_shape) field.shape = array.shape;
        }
        return absl::OkStatus();
      });
}

absl::StatusOr<Field> ToField(TaskChecker& checker, const v1::Argument& argument, uint32_t depth);

absl::StatusOr<Field> StructField(TaskChecker& checker, const v1::Argument::Struct& message,
                                  uint32_t depth) {
  if (depth > kMaxStructDepth) {
    return checker.Refuse(absl::StrCat("nests structs over ", kMaxStructDepth, " deep"));
  }
  Field whole;
  for (const v1::Argument& member : message.fields()) {
    WEFT_ASSIGN_OR_RETURN(const Field field, ToField(checker, member, depth));
    if (field.content.bytes.empty()) continue;
    AppendField(whole.content, field, field.alignment);
    whole.alignment = std::max(whole.alignment, field.alignment);
  }
  if (whole.content.bytes.empty()) whole.content.bytes.resize(1);  // As in C++.
  Align(whole.content, whole.alignment);
  return whole;
}

absl::StatusOr<Field> ToField(TaskChecker& checker, const v1::Argument& argument, uint32_t depth) {
  switch (argument.kind_case()) {
    case v1::Argument::kOperand: {
      Field field;
      WEFT_RETURN_IF_ERROR(
          AddOperand(checker, argument.operand(), /*with_shape=*/false, field, field.content));
      return field;
    }
    case v1::Argument::kValue:
      return LiteralField(checker, argument.value());
    case v1::Argument::kStructValue:
      return StructField(checker, argument.struct_value(), depth + 1);
    case v1::Argument::kParameter: {
      WEFT_ASSIGN_OR_RETURN(const NamedValue value, checker.FindValue(argument.parameter()));
      return ValueField(value);
    }
    case v1::Argument::kNull:
      return Field{.content = {.bytes = std::string(kPointerBytes, '\0')},
                   .alignment = kPointerBytes,
                   .kind = ArgumentType::Kind::kNull};
    case v1::Argument::kNumber:
      return checker.Refuse("has a number with no type in a struct or a capture",
                            "give it one, as in {i32: 4}");
    case v1::Argument::kExpression:
      return checker.Refuse("has an expression in a struct or a capture",
                            "pass the parameter itself, and work out the rest in the code");
    case v1::Argument::KIND_NOT_SET:
      break;
  }
  return checker.Refuse("has an empty argument",
                        "give data, a parameter, a value, a struct or null");
}

// A number that takes the type of a kernel's parameter is an i64, a u64 or an f64 until then.
absl::StatusOr<Field> NumberField(const TaskChecker& checker, const v1::Scalar& number) {
  if (number.has_complex() || number.has_raw())
    return checker.Refuse("has a complex or raw argument with no type",
                          "give it one, as in {c64: 1}");
  const DType dtype = number.has_real()               ? DType::kF64
                      : number.has_unsigned_integer() ? DType::kU64
                                                      : DType::kI64;
  WEFT_ASSIGN_OR_RETURN(std::string bytes,
                        checker.Explain("argument", ToElement(number, {.dtype = dtype})));
  Field field = ValueField({dtype, std::move(bytes)});
  field.kind = ArgumentType::Kind::kNumber;
  return field;
}

absl::StatusOr<Field> ToKernelArgument(TaskChecker& checker, const v1::Argument& argument) {
  if (argument.has_number()) return NumberField(checker, argument.number());
  // No count says whether such an index fits the kernel's parameter, so it is tested as a formula.
  const NamedValue* named =
      argument.has_parameter() ? checker.scope().FindValue(argument.parameter()) : nullptr;
  const auto* index =
      named == nullptr ? nullptr : std::get_if<NamedValue::LoopIndex>(&named->source);
  if (argument.has_expression() || (index != nullptr && index->has_late_count)) {
    WEFT_ASSIGN_OR_RETURN(const Term term, index != nullptr
                                               ? checker.ToTerm(argument.parameter())
                                               : checker.ToTerm(argument.expression()));
    Field field = {
        .alignment = sizeof term.number,
        .kind = term.is_known() ? ArgumentType::Kind::kNumber : ArgumentType::Kind::kVariable,
        .type = {DType::kI64},
        .drops_fraction = Divides(argument.expression())};
    AppendTerm(field.content, term);
    return field;
  }
  WEFT_ASSIGN_OR_RETURN(Field field, ToField(checker, argument, 0));
  const DType dtype = field.type.dtype;
  if (!argument.has_parameter() && !argument.value().may_convert()) return field;
  if (!field.content.relocations.empty()) {
    field.kind = ArgumentType::Kind::kVariable;
  } else if (IsInteger(dtype) || dtype == DType::kF32 || dtype == DType::kF64) {
    field.kind = ArgumentType::Kind::kConstant;
    std::string& bytes = field.content.bytes;
    if (dtype == DType::kF32)
      bytes =
          BytesOf(double{std::bit_cast<float>(std::array{bytes[0], bytes[1], bytes[2], bytes[3]})});
    bytes.resize(kArgumentAlignment,
                 IsSigned(dtype) && static_cast<int8_t>(bytes.back()) < 0 ? '\xff' : '\0');
  }
  return field;
}

absl::StatusOr<TaskArguments> LayOut(
    TaskChecker& checker, const google::protobuf::RepeatedPtrField<v1::Argument>& messages,
    absl::FunctionRef<void(Field&, uint32_t at, uint32_t bytes)> describe) {
  DraftArguments arguments;
  const size_t operands = std::ranges::count_if(messages, &v1::Argument::has_operand);
  checker.task().operands.reserve(operands);
  arguments.relocations.reserve(operands);
  arguments.bytes.reserve(size_t{kArgumentAlignment} * messages.size());
  for (const v1::Argument& message : messages) {
    // Most arguments are operands, so those are appended without a temporary field.
    if (message.has_operand()) {
      Align(arguments, kArgumentAlignment);
      const uint32_t at = arguments.bytes.size();
      Field field;
      WEFT_RETURN_IF_ERROR(AddOperand(checker, message.operand(), checker.message().has_capture(),
                                      field, arguments));
      if (arguments.bytes.size() > at) describe(field, at, arguments.bytes.size() - at);
      continue;
    }
    WEFT_ASSIGN_OR_RETURN(Field field, checker.message().has_kernel()
                                           ? ToKernelArgument(checker, message)
                                           : ToField(checker, message, 0));
    if (field.content.bytes.empty()) continue;
    describe(field, AppendField(arguments, field, kArgumentAlignment), field.content.bytes.size());
  }
  return FinishArguments(checker, arguments);
}

absl::StatusOr<Dim3> ToDim3(const TaskChecker& checker, std::string_view part,
                            const google::protobuf::RepeatedField<int64_t>& extents, int64_t least,
                            const std::array<int64_t, 3>& most) {
  if (extents.empty() || extents.size() > 3) {
    return checker.Refuse(absl::StrCat("has a ", part, " of ", extents.size(), " extents"),
                          "give it 1 to 3");
  }
  std::array<uint32_t, 3> result = {1, 1, 1};
  for (int d = 0; d < extents.size(); ++d) {
    if (extents[d] < least || extents[d] > most[d]) {
      return checker.Refuse(absl::StrCat("has the ", part, " [", absl::StrJoin(extents, ", "), "]"),
                            absl::StrCat("CUDA allows extents from ", least, " to [",
                                         absl::StrJoin(most, ", "), "]"));
    }
    result[d] = extents[d];
  }
  return Dim3{result[0], result[1], result[2]};
}

// Returns the most that the grid can be.
absl::StatusOr<Dim3> ToGrid(TaskChecker& checker, const v1::Kernel& message, TermListId& late) {
  constexpr std::array<int64_t, 3> kMost = {std::numeric_limits<int32_t>::max(), 65535, 65535};
  if (message.grid_expressions().empty()) return ToDim3(checker, "grid", message.grid(), 0, kMost);
  FormulaBuilder& formulas = checker.builder().formulas();
  Terms grid;
  google::protobuf::RepeatedField<int64_t> most;
  for (const v1::Expression& expression : message.grid_expressions()) {
    WEFT_ASSIGN_OR_RETURN(Term extent, checker.ToTerm(expression));
    if (!extent.is_known() && grid.size() < kMost.size()) {
      extent = formulas.Within(extent, {0}, {kMost[grid.size()]},
                               absl::StrCat("its grid has the extent ", kValueMark,
                                            ", and CUDA allows 0 to ", kBoundMark));
    }
    grid.push_back(extent);
    most.Add(formulas.BoundsOf(extent).most);
  }
  if (!std::ranges::all_of(grid, &Term::is_known)) {
    if (message.cooperative() || !message.cluster().empty())
      return checker.Refuse("has a grid that is known only at run time",
                            "a cooperative launch, or one with clusters, needs a fixed grid");
    late = checker.builder().graph().term_lists.Add(std::move(grid));
    checker.task().is_plain = false;
  }
  return ToDim3(checker, "grid", most, 0, kMost);
}

absl::StatusOr<LaunchShape> ToLaunchShape(TaskChecker& checker, const v1::Kernel& message,
                                          TermListId& late_grid) {
  LaunchShape shape{.shared_bytes = message.shared_bytes(), .cooperative = message.cooperative()};
  WEFT_ASSIGN_OR_RETURN(shape.grid, ToGrid(checker, message, late_grid));
  WEFT_ASSIGN_OR_RETURN(shape.block,
                        ToDim3(checker, "block", message.block(), 1, {1024, 1024, 64}));
  if (shape.block.Volume() > kMaxBlockThreads) {
    return checker.Refuse(absl::StrCat("has a block of ", shape.block.Volume(), " threads"),
                          absl::StrCat("CUDA allows up to ", kMaxBlockThreads));
  }
  if (shape.shared_bytes > kMaxSharedBytes) {
    return checker.Refuse(absl::StrCat("asks for ", shape.shared_bytes, " bytes of shared memory"),
                          absl::StrCat("CUDA allows up to ", kMaxSharedBytes));
  }
  if (message.cluster().empty()) return shape;
  WEFT_ASSIGN_OR_RETURN(shape.cluster,
                        ToDim3(checker, "cluster", message.cluster(), 1,
                               {kMaxClusterBlocks, kMaxClusterBlocks, kMaxClusterBlocks}));
  if (shape.cluster.Volume() > kMaxClusterBlocks) {
    return checker.Refuse(absl::StrCat("has a cluster of ", shape.cluster.Volume(), " blocks"),
                          absl::StrCat("CUDA allows up to ", kMaxClusterBlocks));
  }
  if (shape.grid.x % shape.cluster.x != 0 || shape.grid.y % shape.cluster.y != 0 ||
      shape.grid.z % shape.cluster.z != 0) {
    return checker.Refuse("has a grid that is not a whole number of clusters",
                          "make each extent of the grid a multiple of the cluster's");
  }
  return shape;
}

absl::Status AddSymbols(TaskChecker& checker, const v1::Kernel& message, GlobalKernel& kernel,
                        KernelTask& work) {
  if (message.symbols().empty()) return absl::OkStatus();
  absl::btree_map<std::string_view, const v1::DataRef*> sorted;
  for (const auto& [name, ref] : message.symbols()) sorted[name] = &ref;
  for (const auto& [name, ref] : sorted) {
    if (!IsCppName(name)) {
      return checker.Refuse(absl::StrCat("sets the symbol ", Quote(name), ", which is no C++ name"),
                            "name a __constant__ or __device__ variable of the kernel's module");
    }
    WEFT_ASSIGN_OR_RETURN(const NamedData data, checker.Find(*ref));
    WEFT_ASSIGN_OR_RETURN(const DenseArray array, checker.AddOperand(data, Access::kRead));
    if (data.view && !data.view->has_known_shape())
      return checker.Refuse(
          absl::StrCat("sets ", Quote(name), " from a slice whose size is known only at run time"));
    if (data.view) checker.Pack(array.operand);
    kernel.symbols.push_back({std::string(name), static_cast<uint64_t>(ElementCount(array.shape)) *
                                                     array.type->bytes()});
    work.symbol_operands.push_back(array.operand);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckKernel(TaskChecker& checker, const v1::Kernel& message) {
  if (!IsCppName(message.name())) {
    return checker.Refuse(
        absl::StrCat("launches ", Quote(message.name()), ", which is no C++ name"),
        "name a __global__ function, such as blur or scale<float>");
  }
  GlobalKernel kernel{.name = message.name()};
  kernel.arguments.reserve(message.arguments_size());
  KernelTask work;
  WEFT_ASSIGN_OR_RETURN(work.shape, ToLaunchShape(checker, message, work.grid));
  const auto describe = [&](Field& field, uint32_t, uint32_t bytes) {
    kernel.arguments.push_back({field.kind, std::move(field.type), bytes, field.drops_fraction});
  };
  WEFT_ASSIGN_OR_RETURN(work.arguments, LayOut(checker, message.arguments(), describe));
  WEFT_RETURN_IF_ERROR(AddSymbols(checker, message, kernel, work));
  work.kernel = checker.UseKernel(std::move(kernel), checker.task().line);
  checker.task().work = std::move(work);
  return absl::OkStatus();
}

absl::Status CheckCapture(TaskChecker& checker, const v1::Capture& message) {
  if (!IsIdentifier(message.function())) {
    return checker.Refuse(
        absl::StrCat("captures ", Quote(message.function()), ", which is not an identifier"),
        "name an extern \"C\" function of a library module");
  }
  if (checker.task().place == Place::kHost) {
    return checker.Refuse("is placed at the host, where there is no stream to capture",
                          "place it on a device");
  }
  CaptureTask work;
  const auto describe = [&](Field& field, uint32_t at, uint32_t bytes) {
    work.signature.push_back({at, bytes, field.IsData(), field.type.dtype, std::move(field.shape)});
  };
  WEFT_ASSIGN_OR_RETURN(work.arguments, LayOut(checker, message.arguments(), describe));
  const Graph& graph = checker.builder().graph();
  const auto is_late = [&](const Operand& operand) {
    return !graph.views[operand.view].is_known();
  };
  if (std::ranges::any_of(checker.task().operands, is_late) ||
      std::ranges::contains(work.arguments.relocations, Relocation::Kind::kFormula,
                            &Relocation::kind)) {
    return checker.Refuse("captures with a slice or a value that is known only at run time",
                          "pass all of the data and the parameter itself");
  }
  if (std::ranges::any_of(work.signature, [](const CaptureArgument& one) {
        return one.shape.size() > kMaxCapturedRank;
      }))
    return checker.Refuse(
        absl::StrCat("captures with data of over ", kMaxCapturedRank, " dimensions"),
        "pass a reshape of it");
  work.function = checker.UseKernel(CaptureFunction{message.function()}, checker.task().line);
  checker.task().work = std::move(work);
  return absl::OkStatus();
}

}  // namespace weft::check
