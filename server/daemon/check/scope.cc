#include "server/daemon/check/scope.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

constexpr size_t kMaxOperatorBytes = 64 << 10;

// One declaration, for its errors.
struct Declaration {
  std::string_view thing;
  const std::string& name;
  const v1::Location& location;

  ErrorDetails Details() const {
    return {.location = ToLocation(location), .data = thing == "data" ? name : ""};
  }
  absl::Status Refuse(std::string_view problem, std::string_view advice) const {
    return MakeError(absl::StatusCode::kInvalidArgument, Details(),
                     absl::StrCat(thing, " ", Quote(name), " ", problem), advice);
  }
  template <typename T>
  absl::StatusOr<T> Explain(absl::StatusOr<T> result) const {
    if (result.ok()) return result;
    return MakeError(result.status().code(), Details(),
                     absl::StrCat(thing, " ", Quote(name), ": ", result.status().message()));
  }
  template <typename Names>
  absl::Status CheckNew(const Names& taken) const {
    if (const absl::Status status = CheckName(thing, name); !status.ok()) {
      return MakeError(status.code(), Details(), status.message());
    }
    if (!taken.contains(name)) return absl::OkStatus();
    return Refuse("has the name of an earlier declaration", "rename or remove one of them");
  }
};

absl::Status DeclareParameter(GraphBuilder& builder, Scope& scope, const v1::Parameter& parameter,
                              const Scope::Given* given) {
  const Declaration here{"parameter", parameter.name(), parameter.location()};
  WEFT_RETURN_IF_ERROR(here.CheckNew(scope.values));
  WEFT_ASSIGN_OR_RETURN(const DType dtype, here.Explain(ToScalarType(parameter.dtype())));
  std::string value(kParameterBytes, '\0');
  if (parameter.has_value()) {
    WEFT_ASSIGN_OR_RETURN(value, here.Explain(ToParameter(parameter.value(), dtype)));
  }
  NamedValue& named = scope.values[parameter.name()];
  if (given == nullptr) {
    const ParameterId id = builder.graph().parameters.Add({parameter.name(), dtype});
    GraphInterface& interface = builder.checked().interface;
    interface.parameters[parameter.name()] = id;
    interface.defaults += value;
    if (!parameter.has_value()) interface.required.push_back(id);
    named = {dtype, id};
  } else if (given->parameters.contains(parameter.name())) {
    named = given->parameters.at(parameter.name());
  } else if (parameter.has_value()) {
    named = {dtype, value.substr(0, DTypeBytes(dtype))};
  } else {
    return here.Refuse("of a child graph has no value",
                       "give it a default, or pass it from the parent");
  }
  return absl::OkStatus();
}

absl::Status DeclareOperator(Scope& scope, const v1::Operator& op) {
  const Declaration here{"operator", op.name(), op.location()};
  WEFT_RETURN_IF_ERROR(here.CheckNew(scope.operators));
  if (std::ranges::contains(kBuiltInOperators, op.name())) {
    return here.Refuse("is built in", "give yours another name");
  }
  const int expressions = !op.identity().empty() + !op.combine().empty();
  const int kernels = !op.init_kernel().empty() + !op.combine_kernel().empty();
  if (expressions + kernels != 2 || expressions == 1) {
    return here.Refuse("needs either two expressions or two kernels",
                       "give it identity and combine, or init_kernel and combine_kernel");
  }
  if (op.identity().size() + op.combine().size() > kMaxOperatorBytes) {
    return here.Refuse(absl::StrCat("has over ", kMaxOperatorBytes, " bytes of code"),
                       "put the code in a function of a module, and call that");
  }
  for (const std::string* kernel : {&op.init_kernel(), &op.combine_kernel()}) {
    if (kernels > 0 && !IsCppName(*kernel)) {
      return here.Refuse(absl::StrCat("has the kernel ", Quote(*kernel), ", which is no C++ name"),
                         "name a __global__ function of one of the modules");
    }
  }
  scope.operators[op.name()] = &op;
  return absl::OkStatus();
}

bool IsStored(const v1::Data& data) { return data.has_stored() || data.has_copy_of(); }

const v1::DataHandle& HandleOf(const v1::Data& data) {
  return data.has_stored() ? data.stored() : data.copy_of();
}

// Nothing, for stored data that leaves its layout out.
absl::StatusOr<std::optional<Layout>> DeclaredLayout(const v1::Data& data) {
  if (IsStored(data) && data.layout().ByteSizeLong() == 0) return std::nullopt;
  return ToLayout(data.layout());
}

absl::StatusOr<Layout> OwnLayout(const v1::Data& data, const Catalog& catalog) {
  WEFT_ASSIGN_OR_RETURN(std::optional<Layout> declared, DeclaredLayout(data));
  // Each run finds its stored data, and compares the layouts.
  return declared ? *std::move(declared) : catalog.LayoutOf(HandleOf(data));
}

absl::StatusOr<VariableId> DeclareArray(GraphBuilder& builder, const Declaration& here,
                                        const v1::Data& data) {
  Variable variable{.name = data.name(), .location = ToLocation(data.location())};
  WEFT_ASSIGN_OR_RETURN(variable.layout, here.Explain(OwnLayout(data, builder.catalog())));
  if (data.has_fill()) {
    WEFT_ASSIGN_OR_RETURN(variable.fill,
                          here.Explain(ToElement(data.fill(), variable.layout.type)));
    WEFT_RETURN_IF_ERROR(builder.CountFillBytes(variable.layout.type.bytes()));
  }
  const VariableId id = builder.graph().variables.NextId();
  if (data.has_values()) {
    if (data.values().size() != variable.layout.bytes()) {
      return here.Refuse(absl::StrCat("has ", data.values().size(), " bytes of values, but ",
                                      variable.layout.Name(), " takes ", variable.layout.bytes()),
                         "correct the values, the dtype or the shape");
    }
    builder.checked().values.push_back({id, &data});
  }
  if (IsStored(data)) {
    builder.checked().interface.stored.push_back({id, HandleOf(data), data.has_copy_of()});
  }
  return builder.AddVariable(std::move(variable));
}

absl::Status DeclareCopy(GraphBuilder& builder, const Scope& scope, const Declaration& here,
                         const v1::Data& data, VariableId id) {
  if (!IsCppName(data.copy())) {
    return here.Refuse(absl::StrCat("has the copy ", Quote(data.copy()), ", which is no C++ name"),
                       "name a __global__ function of one of the modules");
  }
  Variable& variable = builder.graph().variables[id];
  using enum ArgumentType::Kind;
  const ElementType& type = variable.layout.type;
  variable.copy =
      builder.UseKernel({.code = GlobalKernel{.name = data.copy(),
                                              .arguments = {{kWritePointer, type, 8},
                                                            {kReadPointer, type, 8},
                                                            {kValue, {DType::kI64}, 8}}},
                         .location = variable.location,
                         .scope = scope.modules});
  return absl::OkStatus();
}

absl::Status CheckBinding(const Graph& graph, const Declaration& here, const v1::Data& data,
                          const NamedData& parent) {
  constexpr std::string_view kAdvice = "bind it to data of the same type, shape and tiles";
  if (data.token() != (parent.kind == NamedData::Kind::kToken)) {
    return here.Refuse(
        absl::StrCat("is bound to ", Quote(parent.name), ", but only one of them is a token"),
        kAdvice);
  }
  if (data.token()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const std::optional<Layout> declared, here.Explain(DeclaredLayout(data)));
  const Layout bound = parent.LayoutIn(graph);
  if (!declared || *declared == bound) return absl::OkStatus();
  return here.Refuse(absl::StrCat("is ", declared->Name(), ", but is bound to ", Quote(parent.name),
                                  ", which is ", bound.Name()),
                     kAdvice);
}

absl::Status DeclareData(GraphBuilder& builder, Scope& scope, const v1::Data& data,
                         const Scope::Given* given) {
  const Declaration here{"data", data.name(), data.location()};
  WEFT_RETURN_IF_ERROR(here.CheckNew(scope.data));
  if (!data.copy().empty() && (data.has_bundle() || data.token()))
    return here.Refuse("has a copy, but is no array",
                       "give it to an array, or to a bundle's member");
  NamedData& named = scope.data[data.name()];
  if (data.has_bundle()) {
    named.kind = NamedData::Kind::kBundle;
  } else if (given != nullptr && given->data.contains(data.name())) {
    named = given->data.at(data.name());
    WEFT_RETURN_IF_ERROR(CheckBinding(builder.graph(), here, data, named));
  } else if (data.token()) {
    named.kind = NamedData::Kind::kToken;
    WEFT_ASSIGN_OR_RETURN(named.variable,
                          builder.AddVariable({.name = data.name(),
                                               .layout = {.shape = {0}},
                                               .fill = std::string(1, '\0'),
                                               .location = ToLocation(data.location()),
                                               .is_token = true}));
  } else {
    WEFT_ASSIGN_OR_RETURN(named.variable, DeclareArray(builder, here, data));
    if (!data.copy().empty())
      WEFT_RETURN_IF_ERROR(DeclareCopy(builder, scope, here, data, named.variable));
    named.frozen_in_store = data.has_stored() && builder.catalog().IsFrozen(data.stored());
    if (!data.has_stored()) scope.own_variables.push_back(named.variable);
  }
  named.name = data.name();
  named.frozen |= data.frozen();
  return absl::OkStatus();
}

absl::Status GatherBundle(Scope& scope, const v1::Data& data) {
  const Declaration here{"data", data.name(), data.location()};
  if (data.bundle().members().empty()) {
    return here.Refuse("is a bundle with no members", "give it some, or make it a token");
  }
  absl::flat_hash_set<std::string_view> seen;
  for (const std::string& member : data.bundle().members()) {
    if (!seen.insert(member).second) {
      return here.Refuse(absl::StrCat("has the member ", Quote(member), " twice"), "remove one");
    }
    const std::string name = absl::StrCat(data.name(), ".", member);
    const auto found = scope.data.find(name);
    if (found == scope.data.end() || found->second.kind != NamedData::Kind::kArray) {
      return here.Refuse(absl::StrCat("has the member ", Quote(member), ", but ", Quote(name),
                                      " is not an array of the graph"),
                         "declare each member under data, by that name");
    }
    found->second.frozen |= data.frozen();
    scope.data.at(data.name()).members.push_back({member, &found->second});
  }
  return absl::OkStatus();
}

}  // namespace

Layout NamedData::LayoutIn(const Graph& graph) const {
  const Layout& whole = graph.variables[variable].layout;
  if (view) return {.type = whole.type, .shape = MostOf(graph.formulas, view->SeenShape())};
  return tile ? Layout{.type = whole.type, .shape = BaseShape(graph)} : whole;
}

Extents NamedData::BaseShape(const Graph& graph) const {
  const Layout& whole = graph.variables[variable].layout;
  return tile ? whole.PieceShape(*tile) : whole.shape;
}

const NamedValue* Scope::FindValue(std::string_view name) const {
  for (auto index = loop_indices.rbegin(); index != loop_indices.rend(); ++index) {
    if (index->first == name) return &index->second;
  }
  const auto found = values.find(name);
  return found == values.end() ? nullptr : &found->second;
}

absl::StatusOr<Place> ToPlace(std::string_view name, int device_count) {
  const std::optional<Place> place = ParsePlace(absl::AsciiStrToLower(name));
  if (!place) {
    return MakeError(absl::StatusCode::kInvalidArgument, {},
                     absl::StrCat("is placed at ", Quote(name), ", which is not a place"),
                     "write host or device:N");
  }
  if (DeviceIndex(*place) < device_count) return *place;
  return MakeError(absl::StatusCode::kInvalidArgument, {},
                   absl::StrCat("is placed at ", name, ", but the daemon has ", device_count,
                                device_count == 1 ? " device" : " devices"),
                   "devices count from 0; for more, use --devices cpu,cpu or cuda:0,cuda:0");
}

absl::Status Declare(GraphBuilder& builder, Scope& scope, const Scope::Given* given) {
  const v1::Graph& message = scope.message;
  WEFT_ASSIGN_OR_RETURN(scope.modules, builder.ModuleScope(message, scope.source));
  for (const v1::Constant& size : message.sizes()) {
    const Declaration here{"size", size.name(), v1::Location::default_instance()};
    WEFT_RETURN_IF_ERROR(here.CheckNew(scope.values));
    scope.values[size.name()] = {DType::kI64, BytesOf(size.value())};
  }
  for (const v1::Parameter& parameter : message.parameters()) {
    WEFT_RETURN_IF_ERROR(DeclareParameter(builder, scope, parameter, given));
  }
  for (const v1::Operator& op : message.operators()) {
    WEFT_RETURN_IF_ERROR(DeclareOperator(scope, op));
  }
  for (const v1::Data& data : message.data()) {
    WEFT_RETURN_IF_ERROR(DeclareData(builder, scope, data, given));
  }
  for (const v1::Data& data : message.data()) {
    if (data.has_bundle()) WEFT_RETURN_IF_ERROR(GatherBundle(scope, data));
  }
  for (const auto& [path, name] : message.path_places()) {
    const absl::StatusOr<Place> place = ToPlace(name, builder.catalog().DeviceCount());
    if (!place.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("path ", Quote(path), " ", place.status().message()));
    }
    scope.path_places[path] = *place;
  }
  return absl::OkStatus();
}

}  // namespace weft::check
