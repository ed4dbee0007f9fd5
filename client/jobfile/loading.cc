#include "client/jobfile/loading.h"

#include <algorithm>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "client/jobfile/modules.h"
#include "client/jobfile/scope.h"
#include "client/jobfile/tasks.h"

namespace weft::client {
namespace {

constexpr uint64_t kMaxTasks = 4'000'000;
constexpr uint64_t kMaxPasses = 4'000'000;
constexpr size_t kMaxOpenFiles = 16;
constexpr size_t kMaxChildren = 20'000;
constexpr uint64_t kMaxInlineValueBytes = 64 << 10;
constexpr uint64_t kMaxInlineBytes = 1 << 20;
constexpr char kUseRepeat[] = "for writes its tasks out; use repeat, or for_each over a range";

v1::Operator ReadOperator(const Node& name, const Node& node) {
  constexpr std::string_view kForms =
      "an operator is {identity: EXPRESSION, combine: EXPRESSION} or {init: KERNEL, combine: "
      "KERNEL}";
  node.AllowOnly("identity init combine commutative");
  v1::Operator op;
  op.set_name(name.Name());
  *op.mutable_location() = LocationOf(name);
  const Node& combine = node.Need("combine", kForms);
  if (const Node* init = node.Find("init")) {
    if (node.Find("identity")) node.Refuse("both init and identity are given", std::string(kForms));
    op.set_init_kernel(init->Text("a kernel's name"));
    op.set_combine_kernel(combine.Text("a kernel's name"));
  } else {
    op.set_identity(node.Need("identity", kForms).Text("a C++ expression, in quotes"));
    op.set_combine(combine.Text("a C++ expression, in quotes"));
    op.mutable_location()->set_line(combine.text_line);
  }
  if (const Node* commutative = node.Find("commutative")) op.set_commutative(commutative->Flag());
  return op;
}

std::filesystem::path Identity(const File& file) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(file.path(), ignored);
}

}  // namespace

// One file, loaded with one set of overrides.
struct Loading::Unit {
  File file;
  Overrides overrides;
  const Node* tasks = nullptr;
  v1::Graph graph;
  std::optional<Scope> scope;
  uint64_t declared_bytes = 0;
  Amount amount;  // As of the latest phase that has read the file.
  bool written = false;
};

Loading::Loading(const LoadOptions& options) : options_(options) {}
Loading::~Loading() = default;

v1::Graph Loading::LoadRoot(std::string_view text, const File& file) {
  const Document document(text, file.name);
  Unit root{file, {.parameters = options_.parameters, .data_files = options_.data_files}};
  Survey(root, document);
  counting_ = false;
  amount_ = {};
  WriteOut(root);
  if (!large_values_.empty()) ForEachData(root.graph, [this](v1::Data& data) { Upload(data); });
  return std::move(root.graph);
}

const v1::Graph& Loading::LoadChild(const Node& name, const File& file,
                                    const Overrides& overrides) {
  std::string key = file.name;
  for (const auto& [size, value] : overrides.sizes) absl::StrAppend(&key, "\n", size, "=", value);
  for (const auto& [data, layout] : overrides.bound) {
    absl::StrAppend(&key, "\n", data, ":", layout.SerializeAsString());
  }
  auto found = children_.find(key);
  if (found != children_.end() && (counting_ || found->second->written)) {
    Count(name, found->second->amount);
    return found->second->graph;
  }
  if (found == children_.end()) {
    if (std::ranges::contains(open_files_, Identity(file))) {
      name.Refuse(Quoted(name.text) + " contains itself", "use repeat or while");
    }
    if (open_files_.size() == kMaxOpenFiles) {
      name.Refuse(absl::StrCat("graphs nest more than ", kMaxOpenFiles, " deep"));
    }
    if (children_.size() >= kMaxChildren) {
      name.Refuse(absl::StrCat("child graphs have more than ", kMaxChildren,
                               " different sets of sizes and shapes"),
                  "pass what changes under params");
    }
    if (!documents_.contains(file.name)) {
      documents_.try_emplace(file.name, name.Unwrap(ReadText(file, kMaxJobFileBytes)), file.name);
    }
    auto child = std::make_unique<Unit>(file, overrides);
    Survey(*child, documents_.at(file.name));
    found = children_.emplace(key, std::move(child)).first;
  }
  if (!counting_) WriteOut(*found->second);
  return found->second->graph;
}

void Loading::WriteOut(Unit& unit) {
  const Amount before = amount_;
  amount_.bytes += unit.declared_bytes;
  if (unit.tasks != nullptr) ReadTasks(*unit.tasks, *unit.scope, unit.graph);
  unit.amount = amount_ - before;
  unit.written = true;
}

void Loading::Survey(Unit& unit, const Document& document) {
  const Node& root = document.root();
  root.Map("a job: a map with keys such as data, tasks and outputs");
  root.AllowOnly("modules sizes params operators data paths tasks outputs device_launch");
  const File& file = unit.file;
  v1::Graph& graph = unit.graph;
  const Amount before = amount_;
  open_files_.push_back(Identity(file));

  for (const Node* module : root.Section("modules").Several()) {
    *graph.add_modules() = ReadModule(*module, file);
    CountBytes(*module, graph.modules().rbegin()->ByteSizeLong());
  }
  for (const auto& [name, node] : root.Section("operators").Map("a map from names to operators")) {
    *graph.add_operators() = ReadOperator(*name, *node);
  }
  for (const auto& [name, node] : root.Section("paths").Map("a map from paths to {place: PLACE}")) {
    node->AllowOnly("place");
    if (const Node* place = node->Find("place")) {
      (*graph.mutable_path_places())[name->text] = ReadPlace(*place);
    }
  }
  if (const Node* flag = root.Find("device_launch")) graph.set_device_launch(flag->Flag());

  Scope& scope = unit.scope.emplace(*this, file, root, unit.overrides, graph);
  unit.declared_bytes = amount_.bytes - before.bytes;
  unit.tasks = root.Find("tasks");
  if (unit.tasks != nullptr) CountTasks(*unit.tasks, scope);
  for (const Node* output : root.Section("outputs").Several()) scope.AddOutput(*output);
  unit.amount = amount_ - before;
  open_files_.pop_back();
}

void Loading::SetValue(Array value, v1::Data& data) {
  *data.mutable_layout() = value.layout;
  const uint64_t bytes = value.bytes.size();
  if (!options_.upload ||
      (bytes <= kMaxInlineValueBytes && inline_bytes_ + bytes <= kMaxInlineBytes)) {
    inline_bytes_ += bytes;
    data.set_values(std::move(value.bytes));
  } else {
    data.mutable_copy_of()->set_id(large_values_.size());
    large_values_.push_back({std::move(value)});
  }
}

void Loading::Upload(v1::Data& data) {
  if (!data.copy_of().has_id()) return;
  LargeValue& large = large_values_[data.copy_of().id()];
  if (!large.id) {
    const absl::StatusOr<v1::DataInfo> info = options_.upload(std::exchange(large.value, {}));
    if (!info.ok()) throw RefusalOf(data, info.status());
    large.id = info->id();
  }
  data.mutable_copy_of()->set_id(*large.id);
}

v1::Layout Loading::Inspect(const Node& stored_name) {
  if (!options_.inspect) stored_name.Refuse("only a daemon knows the shape of stored data");
  return stored_name.Unwrap(options_.inspect(stored_name.text)).layout();
}

void Loading::Count(const Node& at, const Amount& more, uint64_t times) {
  const auto add = [times](uint64_t each, uint64_t limit, uint64_t& total) {
    if (absl::uint128(each) * times + total > limit) return false;
    total += each * times;
    return true;
  };
  if (!add(more.tasks, kMaxTasks, amount_.tasks)) {
    at.Refuse(absl::StrCat("the job has more than ", kMaxTasks, " tasks"), kUseRepeat);
  }
  if (!add(more.passes, kMaxPasses, amount_.passes)) {
    at.Refuse(absl::StrCat("for loops make more than ", kMaxPasses, " passes"), kUseRepeat);
  }
  if (!add(more.bytes, kMaxGraphBytes, amount_.bytes)) {
    at.Refuse(absl::StrCat("written out, the job passes ", kMaxGraphBytes >> 20, " MiB"),
              "use repeat in place of for, move long bodies to a module, or store large arrays "
              "with weft data put");
  }
}

Refusal RefusalOf(const v1::Data& data, const absl::Status& cause) {
  return {.code = cause.code(),
          .file = data.location().file(),
          .line = data.location().line(),
          .problem = std::string(cause.message()),
          .data = data.name(),
          .subject = "data " + Quoted(data.name())};
}

}  // namespace weft::client
