// The part of Scope that reads one entry of `data`.
#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/formats/data_file.h"
#include "client/formats/npy.h"
#include "client/jobfile/scope.h"
#include "client/jobfile/values.h"

namespace weft::client {
namespace {

// The key that says where the value comes from; empty if there is none.
std::string_view SourceKey(const Node& node) {
  std::string_view found;
  for (const std::string_view key : Words("fill values file stored copy_of token bundle")) {
    if (node.Find(key) == nullptr) continue;
    if (!found.empty()) {
      node.Refuse(absl::StrCat("both ", found, " and ", key, " are given"), "keep one");
    }
    found = key;
  }
  return found;
}

std::string TypeName(v1::Layout layout) {
  if (layout.dtype() == v1::STRUCT && layout.struct_name().empty()) {
    return absl::StrCat("records of ", layout.struct_bytes(), " bytes");
  }
  layout.clear_shape();
  return LayoutName(layout);
}

bool StatesShape(const Node& node) { return node.Find("like") || node.Find("shape"); }

// Refuses a source that isn't what the declaration says.
void CheckAgainst(const v1::Layout& stated, bool has_shape, const v1::Layout& actual,
                  std::string_view source, const Node& at) {
  if (stated.dtype() != v1::DTYPE_UNSPECIFIED && TypeName(stated) != TypeName(actual)) {
    at.Refuse(absl::StrCat(source, " holds ", TypeName(actual), ", not ", TypeName(stated)),
              "convert it, or change the dtype");
  }
  if (has_shape && !std::ranges::equal(stated.shape(), actual.shape())) {
    at.Refuse(absl::StrCat(source, " has the shape [", absl::StrJoin(actual.shape(), ", "),
                           "], not [", absl::StrJoin(stated.shape(), ", "), "]"),
              "change the shape or the sizes in it, or leave the shape out");
  }
}

Array ReadFile(const File& file, const v1::Layout& stated, const ArrayChoice& choice,
               const Node& at) {
  Array array = at.Unwrap(ReadArrayFile(file, stated.dtype(), choice));
  if (stated.dtype() != v1::DTYPE_UNSPECIFIED) {
    TakeType(stated, array);
  } else if (array.layout.dtype() == v1::STRUCT) {
    at.Refuse(absl::StrCat(file.name, " holds ", TypeName(array.layout)),
              absl::StrCat("name their type: dtype: {struct: NAME, bytes: ",
                           array.layout.struct_bytes(), "}"));
  }
  return array;
}

}  // namespace

v1::Layout Scope::ReadStatedLayout(const Node& node) {
  v1::Layout layout;
  if (const Node* like = node.Find("like")) {
    const v1::DataRef model = Data(*like);
    layout = ViewedLayout(model, *like, *this);
    layout.clear_tile();
    if (!IsArray(model.name())) like->Refuse(Quoted(model.name()) + " isn't an array");
  }
  if (const Node* dtype = node.Find("dtype")) {
    v1::Layout type = ReadElementType(*dtype, *this);
    *type.mutable_shape() = layout.shape();
    layout = std::move(type);
  }
  const Node* shape = node.Find("shape");
  if (shape == nullptr) return layout;
  layout.clear_shape();
  for (const Node* extent : shape->Several()) {
    const int64_t value = Evaluate(*extent, *this);
    if (value < 0) extent->Refuse(absl::StrCat("an extent of ", value, " is negative"));
    layout.add_shape(value);
  }
  if (layout.shape_size() > kMaxRank)
    shape->Refuse(absl::StrCat("an array has at most ", kMaxRank, " dimensions"));
  if (!TotalBytes(layout)) shape->Refuse(LayoutName(layout) + " has more than 2^63 bytes");
  return layout;
}

void Scope::ReadTile(const Node& node, v1::Layout& layout) {
  const Node* tile = node.Find("tile");
  if (tile == nullptr) return;
  layout.clear_tile();
  for (const Node* extent : tile->Several()) {
    const int64_t value = Evaluate(*extent, *this);
    if (value < 1) extent->Refuse(absl::StrCat("a tile's extent can't be ", value));
    layout.add_tile(value);
  }
  if (layout.tile_size() != layout.shape_size()) {
    tile->Refuse(absl::StrCat("the tile has ", layout.tile_size(), " extents"),
                 "give one for each dimension of " + LayoutName(layout));
  }
}

void Scope::ReadMatrix(Declared& declared, const File& file, const Node& at) {
  const Node& node = *declared.node;
  node.AllowOnly("file format dtype shape frozen");
  const Node* dtype = node.Find("dtype");
  const v1::DType value_type = dtype == nullptr ? v1::DTYPE_UNSPECIFIED : ReadDType(*dtype);
  CsrMatrix matrix = at.Unwrap(ReadMatrixFile(file, value_type));
  declared.layout = MakeLayout(matrix.value.layout.dtype(), {matrix.rows, matrix.columns});
  CheckAgainst(ReadStatedLayout(node), StatesShape(node), *declared.layout, file.name, at);
  for (const auto& [suffix, array] : {std::pair{".row_start", &matrix.row_start},
                                      {".column", &matrix.column},
                                      {".value", &matrix.value}}) {
    Declared& member = data_.at(declared.data->name() + suffix);
    member.layout = array->layout;
    member.data->set_frozen(declared.data->frozen());
    loading_.SetValue(std::move(*array), *member.data);
  }
}

bool Scope::TakeBoundMatrix(Declared& declared) {
  const std::string& name = declared.data->name();
  const auto& bound = overrides_.bound;
  if (!bound.contains(name) && !bound.contains(name + ".value")) return false;
  for (const std::string& member : declared.data->bundle().members()) {
    const auto layout = bound.find(name + "." + member);
    if (layout == bound.end()) {
      declared.node->Refuse("the data that is bound to it has no member " + Quoted(member));
    }
    Declared& array = data_.at(layout->first);
    array.layout = *array.data->mutable_layout() = layout->second;
  }
  if (bound.contains(name)) declared.layout = bound.at(name);
  return true;
}

void Scope::ReadDeclaration(Declared& declared) {
  const Node& node = *declared.node;
  v1::Data& data = *declared.data;
  node.Map("data, such as {dtype: f32, shape: [4], fill: 0}");
  node.AllowOnly(
      "dtype shape like tile fill values file key format stored copy_of token bundle frozen copy");
  if (const Node* copy = node.Find("copy")) data.set_copy(copy->Text("a kernel's name"));
  const std::string_view key = SourceKey(node);
  const Node& source = key.empty() ? node : *node.Find(key);
  if (const Node* frozen = node.Find("frozen"); frozen && frozen->Flag()) data.set_frozen(true);

  std::optional<File> file;
  if (const auto flag = overrides_.data_files.find(data.name());
      flag != overrides_.data_files.end()) {
    file = File{flag->second, file_.directory};
  } else if (key == "file") {
    file = file_.Beside(source.Text("a file's name"));
  }

  if (key == "token") {
    node.AllowOnly("token");
    if (!source.Flag()) source.Refuse("token can only be true", "leave it out");
    if (file) source.Refuse("a token can't take a file");
    return data.set_token(true);
  }
  if (key == "bundle") {
    node.AllowOnly("bundle frozen");
    for (const std::string& member : data.bundle().members()) {
      if (data.frozen()) data_.at(data.name() + "." + member).data->set_frozen(true);
    }
    return;
  }
  if (IsMatrix(data.name())) {
    if (TakeBoundMatrix(declared)) return;
    if (!file)
      node.Refuse("format: csr needs a Matrix Market file, or SciPy's sparse .npz",
                  "give file, or --data");
    return ReadMatrix(declared, *file, source);
  }
  if (const Node* format = node.Find("format");
      format != nullptr && !absl::EqualsIgnoreCase(format->Text("a format"), "npy")) {
    format->Refuse("unknown format " + Quoted(format->text), "use npy or csr");
  }

  const bool has_shape = StatesShape(node);
  v1::Layout layout = ReadStatedLayout(node);
  if (const auto bound = overrides_.bound.find(data.name()); bound != overrides_.bound.end()) {
    CheckAgainst(layout, has_shape, bound->second, "the data that is bound to it", node);
    declared.layout = bound->second;
    ReadTile(node, *declared.layout);
    *data.mutable_layout() = *declared.layout;
  } else if (file || key == "values") {
    const Node* file_key = overrides_.data_files.contains(data.name()) ? nullptr : node.Find("key");
    const ArrayChoice choice = {file_key == nullptr ? "" : file_key->Text("an array's name"),
                                data.name()};
    Array array = file ? ReadFile(*file, layout, choice, source) : ReadArray(source, layout, *this);
    // A flat list may fill any shape, and so may one row or column of a table.
    const bool is_flat = !file || absl::StrContainsIgnoreCase(file->name, ".csv") ||
                         absl::StrContainsIgnoreCase(file->name, ".tsv");
    if (is_flat && has_shape && array.layout.shape_size() == 1) {
      v1::Layout shaped = array.layout;
      *shaped.mutable_shape() = layout.shape();
      if (TotalBytes(shaped) == array.bytes.size()) array.layout = shaped;
    }
    CheckAgainst(layout, has_shape, array.layout, file ? file->name : "values", source);
    ReadTile(node, array.layout);
    declared.layout = array.layout;
    const uint64_t bytes = array.bytes.size();
    loading_.SetValue(std::move(array), data);
    if (!file && data.has_copy_of()) loading_.CountBytes(source, bytes);
  } else if (key == "stored" || key == "copy_of") {
    (key == "stored" ? data.mutable_stored() : data.mutable_copy_of())
        ->set_name(source.Text("the name of stored data"));
    declared.stored = &source;
    if (!has_shape && !node.Find("dtype") && !node.Find("tile")) return;
    declared.layout = loading_.Inspect(source);
    CheckAgainst(layout, has_shape, *declared.layout, Quoted(source.text), source);
    ReadTile(node, *declared.layout);
    *data.mutable_layout() = *declared.layout;
  } else {
    if (layout.dtype() == v1::DTYPE_UNSPECIFIED) {
      node.Refuse("it has no type", "give it dtype, like, values, file or stored");
    }
    ReadTile(node, layout);
    if (key == "fill") *data.mutable_fill() = ReadScalar(source, layout, *this);
    declared.layout = *data.mutable_layout() = layout;
  }
}

}  // namespace weft::client
