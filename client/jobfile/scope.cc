#include "client/jobfile/scope.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/jobfile/values.h"

namespace weft::client {
namespace {

constexpr int kMaxDepth = 32;

std::span<const Node::Entry> Section(const Node& root, std::string_view key) {
  return root.Section(key).Map(absl::StrCat("a map from names to ", key));
}

template <typename Map>
void AppendKeys(const Map& map, std::vector<std::string_view>& keys) {
  for (const auto& [key, value] : map) keys.push_back(key);
}

// The value of a flag, as a node whose errors name the flag. The node points to `flag`.
Node FlagValue(const std::string& flag, const std::string& text) {
  return {.kind = Node::kScalar, .file = &flag, .text = text};
}

}  // namespace

Scope::Scope(Loading& loading, const File& file, const Node& root, const Overrides& overrides,
             v1::Graph& graph)
    : loading_(loading), file_(file), overrides_(overrides), graph_(graph) {
  for (const auto& [name, node] : Section(root, "sizes")) {
    Claim(*name);
    sizes_.emplace(name->text, Size{name, node});
  }
  for (const auto& [name, node] : Section(root, "params")) {
    Claim(*name);
    parameters_.emplace(name->text, v1::DTYPE_UNSPECIFIED);
  }
  for (const auto& [name, node] : Section(root, "data")) {
    Claim(*name);
    Declare(name->text, *name, *node);
  }
  CheckOverrides();

  for (const auto& [name, node] : Section(root, "sizes")) {
    v1::Constant& size = *graph.add_sizes();
    size.set_name(name->text);
    size.set_value(Read(sizes_.at(name->text)));
  }
  for (const auto& [name, node] : Section(root, "params")) ReadParameter(*name, *node);
  for (const v1::Data& data : graph.data()) {
    Declared& declared = data_.at(data.name());
    Read(declared);
    loading_.CountBytes(*declared.name, data.ByteSizeLong());
  }
}

void Scope::Claim(const Node& name) {
  const auto [first, fresh] = claimed_.emplace(name.Name(), &name);
  if (fresh) return;
  name.Refuse(absl::StrCat(Quoted(name.text), " is already a name, on line ", first->second->line),
              "sizes, parameters, data and loop variables need names of their own");
}

void Scope::Declare(const std::string& name, const Node& key, const Node& node) {
  v1::Data& data = *graph_.add_data();
  data.set_name(name);
  *data.mutable_location() = LocationOf(key);
  Declared& declared = data_.emplace(name, Declared{&key, &node, &data}).first->second;
  if (const Node* members = node.Find("bundle")) {
    data.mutable_bundle();
    for (const auto& [member, member_node] : members->Map("a map from members to data")) {
      data.mutable_bundle()->add_members(member->Name());
      Declare(name + "." + member->text, *member, *member_node);
    }
  } else if (const Node* format = node.Find("format");
             format != nullptr && absl::EqualsIgnoreCase(format->text, "csr")) {
    for (const char* member : {"row_start", "column", "value"}) {
      data.mutable_bundle()->add_members(member);
      v1::Data& array = *graph_.add_data();
      array.set_name(name + "." + member);
      *array.mutable_location() = LocationOf(key);
      data_.emplace(array.name(), Declared{.name = &key, .data = &array, .matrix = &declared});
    }
  }
}

void Scope::CheckOverrides() const {
  const auto refuse = [&](std::string problem, const std::string& name,
                          const std::vector<std::string_view>& known) {
    throw Refusal{
        .file = file_.name,
        .problem = std::move(problem),
        .advice = Suggest(name, known,
                          known.empty() ? "it has none" : "it has " + absl::StrJoin(known, ", "))};
  };
  for (const auto& [name, text] : overrides_.parameters) {
    if (sizes_.contains(name) || parameters_.contains(name)) continue;
    std::vector<std::string_view> known;
    AppendKeys(parameters_, known);
    AppendKeys(sizes_, known);
    refuse("--param: the job has no parameter or size " + Quoted(name), name, known);
  }
  for (const auto& [name, file] : overrides_.data_files) {
    if (IsArray(name) ? data_.at(name).matrix == nullptr : IsMatrix(name)) continue;
    std::vector<std::string_view> known;
    for (const auto& [data, declared] : data_) {
      if (IsArray(data) ? declared.matrix == nullptr : IsMatrix(data)) known.push_back(data);
    }
    refuse("--data: the job has no array or matrix " + Quoted(name), name, known);
  }
}

void Scope::ReadParameter(const Node& name, const Node& node) {
  constexpr std::string_view kExample = "a parameter, such as {dtype: f32, value: 2}";
  node.Map(kExample);
  node.AllowOnly("dtype value");
  v1::Parameter& parameter = *graph_.add_parameters();
  parameter.set_name(name.text);
  *parameter.mutable_location() = LocationOf(name);
  parameter.set_dtype(ReadDType(node.Need("dtype", absl::StrCat("write ", kExample))));
  const v1::Layout type = MakeLayout(parameter.dtype());
  if (const Node* value = node.Find("value")) {
    *parameter.mutable_value() = ReadScalar(*value, type, *this);
  }
  if (const auto flag = overrides_.parameters.find(name.text);
      flag != overrides_.parameters.end()) {
    *parameter.mutable_value() =
        ReadScalar(FlagValue("--param " + name.text, flag->second), type, *this);
  }
}

void Scope::Enter(Progress& progress, const Node& name) {
  if (progress == Progress::kReading) name.Refuse(Quoted(name.text) + " depends on itself");
  if (++depth_ > kMaxDepth) {
    name.Refuse(absl::StrCat("more than ", kMaxDepth, " names depend on later ones in a row"),
                "declare each size and each data before its use");
  }
  progress = Progress::kReading;
}

int64_t Scope::Read(Size& size) {
  if (size.progress == Progress::kRead) return size.value;
  Enter(size.progress, *size.name);
  const std::string& name = size.name->text;
  if (const auto given = overrides_.sizes.find(name); given != overrides_.sizes.end()) {
    size.value = given->second;
  } else if (const auto flag = overrides_.parameters.find(name);
             flag != overrides_.parameters.end()) {
    size.value = Evaluate(FlagValue("--param " + name, flag->second), *this);
  } else {
    size.value = Evaluate(*size.node, *this);
  }
  size.progress = Progress::kRead;
  --depth_;
  return size.value;
}

void Scope::Read(Declared& declared) {
  if (declared.matrix != nullptr) return Read(*declared.matrix);
  if (declared.progress == Progress::kRead) return;
  Enter(declared.progress, *declared.name);
  try {
    ReadDeclaration(declared);
  } catch (Refusal& refusal) {
    if (refusal.subject.empty()) {
      refusal.data = declared.data->name();
      refusal.subject = "data " + Quoted(refusal.data);
    }
    throw;
  }
  declared.progress = Progress::kRead;
  --depth_;
}

int64_t Scope::ValueOf(const std::string& name, const Node& at) {
  for (const Variable& variable : variables_) {
    if (variable.name == name && variable.value) return *variable.value;
  }
  if (const auto size = sizes_.find(name); size != sizes_.end()) return Read(size->second);
  if (IsParameter(name)) {
    at.Refuse(Quoted(name) + " has no value until the job runs",
              "use a size or a for variable here; it can stand in an argument, a grid, a slice or "
              "a range");
  }
  if (IsData(name)) {
    at.Refuse(Quoted(name) + " is data, and an integer is needed",
              absl::StrCat("its length is ", name, ".extent(0)"));
  }
  RefuseUnknown("name", name, at);
}

v1::Layout Scope::LayoutOf(const v1::DataRef& data, const Node& at) {
  Declared& declared = Find(data.name(), at);
  Read(declared);
  if (!declared.layout && declared.stored != nullptr) {
    declared.layout = loading_.Inspect(*declared.stored);
  }
  if (!declared.layout) {
    at.Refuse(absl::StrCat(Quoted(data.name()), " is a ",
                           declared.data->has_token() ? "token" : "bundle", ", and has no shape"),
              "name an array");
  }
  v1::Layout layout = *declared.layout;
  if (data.tile().empty()) return layout;

  if (layout.tile().empty()) {
    at.Refuse(Quoted(data.name()) + " has no tiles", "give it a tile size, as in tile: [256, 256]");
  }
  std::vector<int64_t> counts;
  bool inside = data.tile_size() == layout.shape_size();
  for (int d = 0; d < layout.shape_size(); ++d) {
    counts.push_back(TileCount(layout, d));
    inside = inside && data.tile(d) >= 0 && data.tile(d) < counts[d];
  }
  if (!inside) {
    at.Refuse(
        absl::StrCat(Quoted(data.name()), " has no tile (", absl::StrJoin(data.tile(), ", "), ")"),
        absl::StrCat("it has ", absl::StrJoin(counts, " x "), " tiles, counted from 0"));
  }
  for (int d = 0; d < layout.shape_size(); ++d) {
    layout.set_shape(d, std::min(layout.tile(d), layout.shape(d) - data.tile(d) * layout.tile(d)));
  }
  layout.clear_tile();
  return layout;
}

Scope::Declared& Scope::Find(const std::string& name, const Node& at) {
  if (const auto found = data_.find(name); found != data_.end()) return found->second;
  try {
    if (IsConstant(name) || IsParameter(name)) {
      at.Refuse(Quoted(name) + " isn't data",
                "sizes, parameters and loop variables are plain variables in a body, unlisted");
    }
    RefuseUnknown("data", name, at);
  } catch (Refusal& refusal) {
    refusal.data = name;
    throw;
  }
}

v1::DataRef Scope::Data(const Node& text) {
  v1::DataRef data = ParseDataRef(text, *this);
  const Declared& declared = Find(data.name(), text);
  if (!data.tile().empty() && declared.stored == nullptr) LayoutOf(data, text);
  return data;
}

void Scope::AddOutput(const Node& name) {
  const v1::DataRef data = Data(name);
  if (!data.tile().empty() || !data.views().empty())
    name.Refuse("an output is all of an array, not a tile or a view",
                "emit the part, or copy it to other data");
  std::vector<Declared*> arrays = {&data_.at(data.name())};
  for (size_t next = 0; next < arrays.size(); ++next) {
    const v1::Data& output = *arrays[next]->data;
    for (const std::string& member : output.bundle().members()) {
      arrays.push_back(&data_.at(output.name() + "." + member));
    }
    if (!output.has_bundle() && !std::exchange(arrays[next]->is_output, true)) {
      graph_.add_outputs(output.name());
    }
    if (output.has_token()) name.Refuse(Quoted(output.name()) + " is a token, and has no value");
  }
}

void Scope::Lend(const v1::DataRef& data, const std::string& name, const Node& at,
                 Overrides& child) {
  if (IsArray(data.name()) || IsMatrix(data.name()))
    child.bound[name] = ViewedLayout(data, at, *this);
  for (const std::string& member : data_.at(data.name()).data->bundle().members()) {
    v1::DataRef part;
    part.set_name(data.name() + "." + member);
    Lend(part, name + "." + member, at, child);
  }
}

bool Scope::IsArray(const std::string& name) const {
  const auto found = data_.find(name);
  return found != data_.end() && !found->second.data->has_bundle() &&
         !found->second.data->has_token();
}

bool Scope::IsMatrix(const std::string& name) const {
  const auto member = data_.find(name + ".value");
  return member != data_.end() && member->second.matrix != nullptr;
}

bool Scope::IsConstant(const std::string& name) const {
  const auto variable = std::ranges::find(variables_, name, &Variable::name);
  return variable == variables_.end() ? sizes_.contains(name) : variable->value.has_value();
}

bool Scope::IsParameter(const std::string& name) const {
  const auto variable = std::ranges::find(variables_, name, &Variable::name);
  return variable == variables_.end() ? parameters_.contains(name) : !variable->value.has_value();
}

void Scope::RefuseUnknown(std::string_view what, const std::string& name, const Node& at) const {
  std::vector<std::string_view> known;
  if (what == "data") {
    AppendKeys(data_, known);
  } else {
    AppendKeys(claimed_, known);
    for (const Variable& variable : variables_) known.push_back(variable.name);
  }
  const char* section = what == "data" ? "data" : what == "parameter" ? "params" : "sizes";
  at.Refuse(absl::StrCat("unknown ", what, " ", Quoted(name)),
            Suggest(name, known, absl::StrCat("declare it under ", section)));
}

v1::Layout Scope::KnownType(const std::string& data) const {
  return data_.at(data).layout.value_or(v1::Layout());
}

void Scope::OpenLoop(const Node& name, std::optional<int64_t> value) {
  if (std::ranges::contains(variables_, name.Name(), &Variable::name)) {
    name.Refuse(Quoted(name.text) + " is already the variable of an outer loop", "rename one");
  }
  Claim(name);
  claimed_.erase(name.text);
  variables_.push_back({name.text, value});
}

}  // namespace weft::client
