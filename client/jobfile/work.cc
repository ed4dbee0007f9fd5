#include "client/jobfile/work.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/formats/element.h"
#include "client/jobfile/values.h"

namespace weft::client {
namespace {

constexpr std::string_view kIndices = "ijkl";
constexpr std::pair<std::string_view, v1::Operand::Access> kAccesses[] = {
    {"use", v1::Operand::ACCESS_UNSPECIFIED},
    {"read", v1::Operand::READ},
    {"write", v1::Operand::WRITE},
    {"update", v1::Operand::UPDATE},
    {"reduce", v1::Operand::REDUCE},
};

std::optional<v1::Operand::Access> AccessOf(std::string_view key) {
  for (const auto& [name, access] : kAccesses) {
    if (key == name) return access;
  }
  return std::nullopt;
}

void ReadReduction(const Node& node, v1::Operand& operand) {
  operand.set_op(node.Need("op", "name an operator, such as op: sum").Text("an operator"));
  if (const Node* reset = node.Find("reset")) operand.set_reset(reset->Flag());
}

void ReadOperands(const Node& list, v1::Operand::Access access, Scope& scope, v1::ForEach& task) {
  for (const Node* item : list.Several()) {
    if (access == v1::Operand::REDUCE) item->Map("data and operators, such as {total: sum}");
    if (item->kind != Node::kMap) {
      v1::Operand& operand = *task.add_operands();
      operand.set_access(access);
      *operand.mutable_data() = scope.Data(*item);
    }
    for (const auto& [key, value] : item->entries) {
      v1::Operand& operand = *task.add_operands();
      operand.set_access(access);
      const Node* data = value;
      if (access == v1::Operand::REDUCE) {
        data = value->Find("data");
        if (value->kind == Node::kMap) {
          value->AllowOnly("op reset data");
          ReadReduction(*value, operand);
        } else {
          operand.set_op(value->Text("an operator"));
        }
      }
      if (data != nullptr) operand.set_name(key->Name());
      *operand.mutable_data() = scope.Data(data != nullptr ? *data : *key);
    }
  }
}

void ReadRange(const Node& item, Scope& scope, v1::Range& range) {
  const bool has_begin = item.kind == Node::kList;
  if (has_begin && item.items.size() != 2)
    item.Refuse("a range is [BEGIN, END]", "put an expression that has commas in quotes");
  v1::Expression begin = has_begin ? ParseExpression(*item.items[0], scope) : v1::Expression();
  v1::Expression end = ParseExpression(has_begin ? *item.items[1] : item, scope);
  if (!has_begin && end.number() < 0)
    item.Refuse(absl::StrCat("an extent of ", end.number(), " is negative"));
  range.set_begin(begin.number());
  range.set_end(end.number());
  if (has_begin && !begin.has_number()) *range.mutable_begin_expression() = std::move(begin);
  if (!end.has_number()) *range.mutable_end_expression() = std::move(end);
}

void ReadOver(const Node& over, Scope& scope, v1::ForEach& task) {
  if (const std::string name = LeadingDataName(over, scope);
      !name.empty() && !scope.IsConstant(name) && !scope.IsParameter(name)) {
    v1::DataRef data = scope.Data(over);
    if (scope.IsMatrix(name)) {
      over.Refuse(Quoted(name) + " is a sparse matrix",
                  absl::StrCat("go over its rows with over: ", name, ".extent(0)"));
    }
    if (data.views().empty()) {
      const v1::Layout layout = scope.LayoutOf(data, over);
      for (const int64_t extent : layout.shape()) task.add_over()->set_end(extent);
    } else {
      *task.mutable_over_data() = std::move(data);
    }
  } else {
    if (over.kind == Node::kNull) over.Text("data, extents or ranges");
    for (const Node* item : over.Several()) ReadRange(*item, scope, *task.add_over());
  }
  if (task.over_size() > kIndices.size())
    over.Refuse("over has at most 4 dimensions",
                "go over a reshape, or loop over the others in the body");
}

// Returns nothing unless the node is an integer expression that the daemon must work out.
std::optional<v1::Expression> LateExpression(const Node& node, Scope& scope) {
  if (node.kind == Node::kMap || ParseScalar(node.Text("a number"))) return std::nullopt;
  v1::Expression expression = ParseExpression(node, scope);
  return expression.has_number() ? std::nullopt : std::optional(std::move(expression));
}

v1::Argument ReadBareArgument(const Node& node, Scope& scope) {
  v1::Argument argument;
  if (scope.IsData(LeadingDataName(node, scope))) {
    *argument.mutable_operand()->mutable_data() = scope.Data(node);
  } else if (scope.IsParameter(node.text)) {
    argument.set_parameter(node.text);
  } else if (ParseScalar(node.text)) {
    *argument.mutable_number() = ReadScalar(node, {}, scope);
  } else if (v1::Expression expression = ParseArgument(node, scope); expression.has_number()) {
    argument.mutable_number()->set_integer(expression.number());
  } else {
    *argument.mutable_expression() = std::move(expression);
  }
  return argument;
}

v1::Operand ReadPointer(const Node& node, Scope& scope) {
  node.AllowOnly("data read write update offset");
  v1::Operand operand;
  for (const auto& [key, value] : node.entries) {
    if (key->text == "offset") {
      *operand.mutable_offset() = ParseExpression(*value, scope);
      continue;
    }
    if (operand.has_data()) key->Refuse("an argument names its data once");
    operand.set_access(AccessOf(key->text).value_or(v1::Operand::ACCESS_UNSPECIFIED));
    *operand.mutable_data() = scope.Data(*value);
  }
  if (!operand.has_data()) node.Need("data", "a pointer into data is {data: x, offset: 8}");
  return operand;
}

v1::Argument ReadArgument(const Node& node, Scope& scope) {
  constexpr std::string_view kForms = "an argument such as x, n - 1, 0.5, {i32: 4} or null";
  v1::Argument argument;
  if (node.kind == Node::kNull) {
    argument.set_null(true);
    return argument;
  }
  if (node.kind != Node::kMap && node.kind != Node::kList) return ReadBareArgument(node, scope);
  node.Map(kForms);
  if (const Node* data = node.Find("reduce")) {
    node.AllowOnly("reduce op reset");
    argument.mutable_operand()->set_access(v1::Operand::REDUCE);
    *argument.mutable_operand()->mutable_data() = scope.Data(*data);
    ReadReduction(node, *argument.mutable_operand());
    return argument;
  }
  if (node.entries.empty()) node.Text(kForms);
  if (node.Find("data") != nullptr || node.Find("offset") != nullptr) {
    *argument.mutable_operand() = ReadPointer(node, scope);
    return argument;
  }
  const auto& [key, value] = node.entries[0];
  const std::optional<v1::DType> dtype = ParseDType(key->text);
  if (!dtype) node.AllowOnly("data offset read write update reduce param struct", kDTypeNames);
  if (node.entries.size() > 1) {
    node.entries[1].key->Refuse(
        "an argument has one key, and this has " + Quoted(node.entries[1].key->text) + " too",
        "give each argument its own { }, and put a value that has commas in quotes");
  }
  if (const std::optional<v1::Operand::Access> access = AccessOf(key->text)) {
    argument.mutable_operand()->set_access(*access);
    *argument.mutable_operand()->mutable_data() = scope.Data(*value);
  } else if (key->text == "struct") {
    v1::Argument::Struct& fields = *argument.mutable_struct_value();
    for (const Node* field : value->List("a list of fields")) {
      *fields.add_fields() = ReadArgument(*field, scope);
    }
  } else if (auto late =
                 dtype && IsInteger(*dtype) ? LateExpression(*value, scope) : std::nullopt) {
    *argument.mutable_expression() = *std::move(late);
  } else if (dtype || scope.IsConstant(value->text)) {
    v1::Argument::Value& number = *argument.mutable_value();
    number.set_dtype(dtype.value_or(v1::I64));
    *number.mutable_value() = ReadScalar(*value, MakeLayout(number.dtype()), scope);
  } else {
    argument.set_parameter(*ParameterName(node, scope));
  }
  return argument;
}

void ReadArguments(const Node& node, Scope& scope,
                   google::protobuf::RepeatedPtrField<v1::Argument>& arguments) {
  for (const Node* item : node.Section("args").List("a list of arguments")) {
    *arguments.Add() = ReadArgument(*item, scope);
  }
}

void ReadExtents(const Node& node, Scope& scope, google::protobuf::RepeatedField<int64_t>& out) {
  for (const Node* extent : node.Several()) out.Add(Evaluate(*extent, scope));
  if (out.empty() || out.size() > 3) node.Refuse("expected 1 to 3 extents");
}

void ReadGrid(const Node& node, Scope& scope, v1::Kernel& kernel) {
  std::vector<v1::Expression> grid;
  for (const Node* extent : node.Several()) grid.push_back(ParseExpression(*extent, scope));
  if (grid.empty() || grid.size() > 3) node.Refuse("expected 1 to 3 extents");
  if (!std::ranges::all_of(grid, &v1::Expression::has_number))
    return kernel.mutable_grid_expressions()->Add(grid.begin(), grid.end());
  for (const v1::Expression& extent : grid) kernel.add_grid(extent.number());
}

// Only the client knows how many columns a matrix from a file has.
void CheckSparseProduct(const Node& arguments, const v1::Call& call, Scope& scope) {
  const auto& given = call.arguments();
  if (!given.contains("a") || !scope.IsMatrix(given.at("a").data().name())) return;
  const v1::Layout matrix = scope.KnownType(given.at("a").data().name());
  if (matrix.shape_size() != 2) return;
  const bool trans = given.contains("trans") && given.at("trans").scalar().boolean();
  const std::string key = trans ? "y" : "x";
  if (!given.contains(key) || !given.at(key).data().views().empty()) return;
  const v1::Layout vector = scope.LayoutOf(given.at(key).data(), *arguments.Find(key));
  if (vector.shape_size() == 1 && vector.shape(0) == matrix.shape(1)) return;
  arguments.Find(key)->Refuse(
      absl::StrCat(key, " is ", LayoutName(vector), ", but a has ", matrix.shape(1), " columns"),
      "give it an element for each column");
}

}  // namespace

bool Mentions(std::string_view body, std::string_view name) {
  const auto in_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  while (!body.empty()) {
    size_t length = std::ranges::find_if_not(body, in_word) - body.begin();
    if (body.substr(0, length) == name) return true;
    if (body.starts_with("'\"'")) length = 3;
    if (body.starts_with("//")) length = body.find('\n');
    if (body.starts_with("/*")) length = body.find("*/", 2);
    if (body.starts_with('"')) {
      for (length = 1; length < body.size() && body[length] != '"';) {
        length += body[length] == '\\' ? 2 : 1;
      }
      ++length;
    }
    body.remove_prefix(std::clamp<size_t>(length, 1, body.size()));
  }
  return false;
}

std::optional<std::string> ParameterName(const Node& node, const Scope& scope) {
  const Node* name = node.Find("param");
  if (name == nullptr)
    return scope.IsParameter(node.text) ? std::optional(node.text) : std::nullopt;
  node.AllowOnly("param");
  if (scope.IsData(name->Text("a parameter's name"))) {
    name->Refuse(Quoted(name->text) + " is data, not a parameter", "pass it with read");
  }
  if (scope.IsConstant(name->text)) {
    name->Refuse(Quoted(name->text) + " isn't a parameter", "write it without param");
  }
  if (!scope.IsParameter(name->text)) scope.RefuseUnknown("parameter", name->text, *name);
  return name->text;
}

void ReadForEach(const Node& node, Scope& scope, v1::Task& task) {
  v1::ForEach& for_each = *task.mutable_for_each();
  const Node& body = *node.Find("for_each");
  for_each.set_body(body.Text("CUDA C++ statements, in quotes"));
  for_each.set_body_line(body.text_line);
  for (const auto& [key, value] : node.entries) {
    if (const auto access = AccessOf(key->text)) ReadOperands(*value, *access, scope, for_each);
  }
  if (const Node* over = node.Find("over")) ReadOver(*over, scope, for_each);

  for (const auto& [name, value] : scope.variables()) {
    const auto hides_it = [&](const v1::Operand& operand) { return operand.name() == name; };
    if (!value || !Mentions(body.text, name) ||
        std::ranges::any_of(for_each.operands(), hides_it)) {
      continue;
    }
    if (name.size() == 1 && kIndices.substr(0, for_each.over_size()).contains(name)) {
      body.Refuse(Quoted(name) + " is both an index of this body and a for variable",
                  "give the for variable another name");
    }
    v1::Constant& constant = *for_each.add_constants();
    constant.set_name(name);
    constant.set_value(*value);
  }
}

void ReadKernel(const Node& node, Scope& scope, v1::Task& task) {
  v1::Kernel& kernel = *task.mutable_kernel();
  kernel.set_name(node.Find("kernel")->Text("a kernel's name"));
  ReadGrid(node.Need("grid", "give the number of blocks"), scope, kernel);
  ReadExtents(node.Need("block", "give the threads of a block"), scope, *kernel.mutable_block());
  if (const Node* cluster = node.Find("cluster")) {
    ReadExtents(*cluster, scope, *kernel.mutable_cluster());
  }
  if (const Node* shared = node.Find("shared")) {
    const int64_t bytes = Evaluate(*shared, scope);
    if (!std::in_range<uint32_t>(bytes)) {
      shared->Refuse(absl::StrCat("a block can't have ", bytes, " bytes of shared memory"));
    }
    kernel.set_shared_bytes(bytes);
  }
  if (const Node* flag = node.Find("cooperative")) kernel.set_cooperative(flag->Flag());
  ReadArguments(node, scope, *kernel.mutable_arguments());
  for (const auto& [symbol, source] :
       node.Section("symbols").Map("a map such as {coeffs: {read: c}}")) {
    if (source->kind == Node::kMap) source->AllowOnly("read");
    const Node* data = source->Find("read");
    (*kernel.mutable_symbols())[symbol->text] = scope.Data(data != nullptr ? *data : *source);
  }
}

void ReadCopy(const Node& node, Scope& scope, v1::Task& task) {
  *task.mutable_copy()->mutable_from()->mutable_data() = scope.Data(*node.Find("copy"));
  *task.mutable_copy()->mutable_to()->mutable_data() =
      scope.Data(node.Need("to", "say where the copy goes"));
}

void ReadFill(const Node& node, Scope& scope, v1::Task& task) {
  v1::Fill& fill = *task.mutable_fill();
  *fill.mutable_target()->mutable_data() = scope.Data(*node.Find("fill"));
  const Node& value = node.Need("value", "give a number or a parameter");
  if (const std::optional<std::string> parameter = ParameterName(value, scope)) {
    fill.set_parameter(*parameter);
  } else {
    *fill.mutable_value() = ReadScalar(value, scope.KnownType(fill.target().data().name()), scope);
  }
}

void ReadCall(const Node& node, Scope& scope, v1::Task& task) {
  v1::Call& call = *task.mutable_call();
  call.set_name(absl::AsciiStrToLower(node.Find("call")->Text("the name of a call")));
  const Node& arguments = node.Need("args", "give a map such as {a: A, b: B, c: C}");
  arguments.Map("a map such as {a: A, b: B, c: C}");
  arguments.AllowOnly(
      "a b c x y q r u s vt w v bias keep count keys values alpha beta trans trans_a trans_b unit "
      "uplo side op axes");
  for (const auto& [key, value] : arguments.entries) {
    const std::string& name = key->text;
    v1::Call::Value& argument = (*call.mutable_arguments())[name];
    if (name.starts_with("trans") || name == "unit") {
      argument.mutable_scalar()->set_boolean(value->Flag());
    } else if (name == "uplo" || name == "side" || name == "op") {
      argument.set_word(absl::AsciiStrToLower(value->Text("a word")));
    } else if (name == "axes") {
      argument.mutable_numbers();
      for (const Node* axis : value->Several())
        argument.mutable_numbers()->add_values(Evaluate(*axis, scope));
    } else if ((name != "alpha" && name != "beta") ||
               scope.IsData(LeadingDataName(*value, scope))) {
      *argument.mutable_data() = scope.Data(*value);
    } else if (const std::optional<std::string> parameter = ParameterName(*value, scope)) {
      argument.set_parameter(*parameter);
    } else {
      *argument.mutable_scalar() = ReadScalar(*value, {}, scope);
    }
  }
  if (call.name() == "spmv") CheckSparseProduct(arguments, call, scope);
}

void ReadCapture(const Node& node, Scope& scope, v1::Task& task) {
  task.mutable_capture()->set_function(node.Find("capture")->Text("a function's name"));
  ReadArguments(node, scope, *task.mutable_capture()->mutable_arguments());
}

void ReadChildGraph(const Node& node, Scope& scope, v1::Task& task) {
  const auto entries = [&](std::string_view key) {
    return node.Section(key).Map("a map from the child's names");
  };
  v1::ChildGraph& child = *task.mutable_graph();
  Overrides overrides;
  for (const auto& [name, value] : entries("sizes")) {
    overrides.sizes[name->text] = Evaluate(*value, scope);
  }
  for (const auto& [name, value] : entries("bind")) {
    const v1::DataRef& data = (*child.mutable_bind())[name->text] = scope.Data(*value);
    scope.Lend(data, name->text, *value, overrides);
  }
  const Node& file = *node.Find("graph");
  *child.mutable_graph() =
      scope.loading().LoadChild(file, scope.file().Beside(file.Text("a job file")), overrides);

  const auto find = [&](const auto& declarations, const Node& name, std::string_view what) {
    std::vector<std::string_view> known;
    for (const auto& declaration : declarations) {
      if (declaration.name() == name.text) return &declaration;
      known.push_back(declaration.name());
    }
    name.Refuse(absl::StrCat(file.text, " has no ", what, " ", Quoted(name.text)),
                Suggest(name.text, known, "the child's name goes before the colon"));
  };
  for (const auto& [name, value] : entries("sizes")) find(child.graph().sizes(), *name, "size");
  for (const auto& [name, value] : entries("bind")) find(child.graph().data(), *name, "data");
  for (const auto& [name, value] : entries("params")) {
    const v1::DType dtype = find(child.graph().parameters(), *name, "parameter")->dtype();
    v1::Argument& argument = (*child.mutable_parameters())[name->text];
    if (const std::optional<std::string> parameter = ParameterName(*value, scope)) {
      argument.set_parameter(*parameter);
    } else if (auto late = IsInteger(dtype) ? LateExpression(*value, scope) : std::nullopt) {
      *argument.mutable_expression() = *std::move(late);
    } else {
      argument.mutable_value()->set_dtype(dtype);
      *argument.mutable_value()->mutable_value() = ReadScalar(*value, MakeLayout(dtype), scope);
    }
  }
}

void ReadOneKey(const Node& node, Scope& scope, v1::Task& task) {
  if (const Node* data = node.Find("emit")) *task.mutable_emit() = scope.Data(*data);
  if (const Node* data = node.Find("save")) *task.mutable_save() = scope.Data(*data);
  if (const Node* event = node.Find("signal")) task.set_signal(event->Text("an event's name"));
  if (const Node* event = node.Find("await")) task.set_await(event->Text("an event's name"));
}

}  // namespace weft::client
