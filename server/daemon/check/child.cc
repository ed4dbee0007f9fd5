// The data and parameters that a task gives to a child graph.

#include "absl/strings/str_cat.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/task_checker.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

template <typename Message>
absl::flat_hash_map<std::string_view, const Message*> ByName(
    const google::protobuf::RepeatedPtrField<Message>& messages) {
  absl::flat_hash_map<std::string_view, const Message*> named;
  for (const Message& message : messages) named[message.name()] = &message;
  return named;
}

absl::Status Bind(const TaskChecker& checker, const std::string& name, const NamedData& parent,
                  Scope::Given& given) {
  if (given.data.emplace(name, parent).second) return absl::OkStatus();
  return checker.Refuse(absl::StrCat("binds ", Quote(name), " twice"),
                        "bind either a bundle or its members", name);
}

absl::Status BindBundle(const TaskChecker& checker, const v1::Data& bundle, const NamedData& parent,
                        Scope::Given& given) {
  absl::flat_hash_map<std::string_view, const NamedData*> members;
  for (const NamedData::Member& member : parent.members) members[member.name] = member.data;
  for (const std::string& member : bundle.bundle().members()) {
    if (!members.contains(member)) {
      return checker.Refuse(
          absl::StrCat("binds the bundle ", Quote(bundle.name()), " to ", Quote(parent.name),
                       ", which has no member ", Quote(member)),
          "bind it to a bundle with the same members", parent.name);
    }
    WEFT_RETURN_IF_ERROR(
        Bind(checker, absl::StrCat(bundle.name(), ".", member), *members.at(member), given));
  }
  return absl::OkStatus();
}

absl::StatusOr<NamedValue> Pass(TaskChecker& checker, const v1::Parameter& parameter,
                                const v1::Argument& argument) {
  const std::string part = absl::StrCat("parameter ", Quote(parameter.name()));
  WEFT_ASSIGN_OR_RETURN(const DType dtype, checker.Explain(part, ToScalarType(parameter.dtype())));
  if (argument.has_expression()) {
    WEFT_ASSIGN_OR_RETURN(const Term term, checker.ToTerm(argument.expression()));
    if (dtype != DType::kI64)
      return checker.Refuse(
          absl::StrCat("passes an expression for ", part, ", which is ", DTypeName(dtype)),
          "make it i64");
    return term.is_known() ? NamedValue{dtype, BytesOf(term.number)}
                           : NamedValue{dtype, term.formula};
  }
  if (!argument.has_parameter()) {
    WEFT_ASSIGN_OR_RETURN(
        std::string element,
        checker.Explain(part, ToElement(argument.value().value(), {.dtype = dtype})));
    return NamedValue{dtype, std::move(element)};
  }
  WEFT_ASSIGN_OR_RETURN(NamedValue value, checker.FindValue(argument.parameter()));
  if (value.dtype == dtype) return value;
  return checker.Refuse(
      absl::StrCat("passes ", Quote(argument.parameter()), ", which is ", DTypeName(value.dtype),
                   ", for ", part, ", which is ", DTypeName(dtype)),
      "give the two the same dtype");
}

}  // namespace

absl::StatusOr<Scope::Given> CheckGiven(TaskChecker& checker, const v1::ChildGraph& message,
                                        const v1::Graph& child) {
  Scope::Given given;
  const auto data = ByName(child.data());
  for (const auto& [name, ref] : message.bind()) {
    const auto declared = data.find(name);
    if (declared == data.end()) {
      return checker.Refuse(
          absl::StrCat("binds ", Quote(name), ", which is not data of the child graph"),
          Suggestion(name).Among(data).Or("bind maps the child's names to the parent's"), name);
    }
    WEFT_ASSIGN_OR_RETURN(const NamedData parent, checker.Find(ref));
    if (parent.view && !parent.view->has_known_shape()) {
      return checker.Refuse(
          absl::StrCat("binds ", Quote(name), " to a slice whose size is known only at run time"),
          "bind a slice of a fixed size, and pass the size as a parameter", parent.name);
    }
    if (declared->second->has_bundle()) {
      WEFT_RETURN_IF_ERROR(BindBundle(checker, *declared->second, parent, given));
      continue;
    }
    if (!declared->second->token()) WEFT_RETURN_IF_ERROR(checker.CheckIsArray(parent));
    WEFT_RETURN_IF_ERROR(Bind(checker, name, parent, given));
  }
  const auto parameters = ByName(child.parameters());
  for (const auto& [name, argument] : message.parameters()) {
    const auto declared = parameters.find(name);
    if (declared == parameters.end()) {
      return checker.Refuse(
          absl::StrCat("passes ", Quote(name), ", which is not a parameter of the child graph"),
          Suggestion(name).Among(parameters).Or("declare it under the child's params"));
    }
    WEFT_ASSIGN_OR_RETURN(given.parameters[name], Pass(checker, *declared->second, argument));
  }
  WEFT_RETURN_IF_ERROR(checker.RefuseScalars("what it gives to its child"));
  return given;
}

}  // namespace weft::check
