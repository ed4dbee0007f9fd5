#include "server/daemon/tenant/graph_origin.h"

#include "server/daemon/check/values.h"
#include "state.pb.h"

namespace weft::api {
namespace {

using check::GraphSource;

absl::Status Damaged() { return absl::DataLossError("the stored graph is damaged"); }

v1::Module FromModule(const Module& module) {
  v1::Module message;
  switch (module.kind) {
    case Module::Kind::kNvccSource:
      message.set_compiler(v1::Module::NVCC);
      [[fallthrough]];
    case Module::Kind::kSource:
      message.set_source(module.content);
      break;
    case Module::Kind::kPtx:
      message.set_ptx(module.content);
      break;
    case Module::Kind::kCubin:
      message.set_cubin(module.content);
      break;
    case Module::Kind::kLibrary:
      message.set_library(module.content);
      break;
  }
  message.set_unchecked(module.is_unchecked);
  message.mutable_location()->set_file(module.location.file);
  message.mutable_location()->set_line(module.location.line);
  for (const Module::Header& header : module.headers) {
    v1::Module::Header& added = *message.add_headers();
    added.set_name(header.name);
    added.set_text(header.text);
    added.set_file(header.file);
  }
  message.mutable_defines()->insert(module.defines.begin(), module.defines.end());
  message.mutable_flags()->Assign(module.flags.begin(), module.flags.end());
  return message;
}

// Also adds the modules and child graphs that `source` refers to, to `whole`.
state::Source FromSource(const GraphSource& source, state::Graph& whole) {
  state::Source message;
  message.set_graph(source.message.SerializeAsString());
  message.set_has_default_limit(true);
  message.set_inlined_items(source.inlined.items);
  message.set_inlined_bytes(source.inlined.bytes);
  message.set_inlined_depth(source.inlined.depth);
  for (const auto& [id, module] : source.modules) {
    message.add_modules(id);
    if (whole.modules().contains(id)) continue;
    (*whole.mutable_modules())[id] = FromModule(*module).SerializeAsString();
  }
  for (const auto& [id, child] : source.graphs) {
    message.add_children(id);
    if (whole.children().contains(id)) continue;
    state::Source added = FromSource(*child, whole);
    (*whole.mutable_children())[id] = std::move(added);
  }
  return message;
}

// No loop is among a graph's packed tasks.
void KeepLimitsOfZero(google::protobuf::RepeatedPtrField<v1::Task>& tasks) {
  for (v1::Task& task : tasks) {
    if (task.has_repeat()) KeepLimitsOfZero(*task.mutable_repeat()->mutable_tasks());
    if (task.has_branch()) {
      KeepLimitsOfZero(*task.mutable_branch()->mutable_tasks());
      KeepLimitsOfZero(*task.mutable_branch()->mutable_else_tasks());
    }
    if (!task.has_while_loop()) continue;
    task.mutable_while_loop()->set_limit_is_zero(task.while_loop().limit() == 0);
    KeepLimitsOfZero(*task.mutable_while_loop()->mutable_tasks());
  }
}

// `known` has all the modules and graphs that have been read so far.
absl::StatusOr<std::shared_ptr<const GraphSource>> ToSource(const state::Source& message,
                                                            const GraphSource& known) {
  auto source = std::make_shared<GraphSource>();
  if (!source->message.ParseFromString(message.graph())) return Damaged();
  if (!message.has_default_limit()) KeepLimitsOfZero(*source->message.mutable_tasks());
  source->inlined = {message.inlined_items(), message.inlined_bytes(), message.inlined_depth()};
  for (const uint64_t id : message.modules()) {
    if (!known.modules.contains(id)) return Damaged();
    source->modules[id] = known.modules.at(id);
  }
  for (const uint64_t id : message.children()) {
    if (!known.graphs.contains(id)) return Damaged();
    source->graphs[id] = known.graphs.at(id);
  }
  return source;
}

class OriginCatalog final : public check::Catalog {
 public:
  OriginCatalog(const GraphOrigin& origin, const check::Catalog& now)
      : origin_(origin), now_(now) {}

  int DeviceCount() const override { return now_.DeviceCount(); }
  bool IsFrozen(const v1::DataHandle& handle) const override { return now_.IsFrozen(handle); }

  absl::StatusOr<Layout> LayoutOf(const v1::DataHandle& handle) const override {
    const auto found = origin_.layouts.find(handle.SerializeAsString());
    if (found == origin_.layouts.end()) return Damaged();
    return found->second;
  }

  std::shared_ptr<const Module> FindModule(uint64_t id) const override {
    const auto found = origin_.source->modules.find(id);
    return found == origin_.source->modules.end() ? nullptr : found->second;
  }

  std::shared_ptr<const GraphSource> FindGraph(uint64_t id) const override {
    const auto found = origin_.source->graphs.find(id);
    return found == origin_.source->graphs.end() ? nullptr : found->second;
  }

 private:
  const GraphOrigin& origin_;
  const check::Catalog& now_;
};

}  // namespace

void GraphOrigin::ToMessage(state::Graph& message) const {
  state::Source root = FromSource(*source, message);
  *message.mutable_source() = std::move(root);
  for (const auto& [handle, layout] : layouts) {
    v1::Layout described;
    check::FromLayout(layout, described);
    state::Graph::DataLayout& added = *message.add_layouts();
    added.set_handle(handle);
    added.set_layout(described.SerializeAsString());
  }
}

absl::StatusOr<GraphOrigin> GraphOrigin::FromMessage(const state::Graph& message) {
  GraphSource known;
  for (const auto& [id, bytes] : message.modules()) {
    v1::Module described;
    if (!described.ParseFromString(bytes)) return Damaged();
    WEFT_ASSIGN_OR_RETURN(Module module, check::ToModule(described));
    known.modules[id] = std::make_shared<Module>(std::move(module));
  }
  std::map<uint64_t, const state::Source*> children;
  for (const auto& [id, child] : message.children()) children[id] = &child;
  for (const auto& [id, child] : children) {
    WEFT_ASSIGN_OR_RETURN(known.graphs[id], ToSource(*child, known));
  }
  GraphOrigin origin;
  WEFT_ASSIGN_OR_RETURN(origin.source, ToSource(message.source(), known));
  for (const state::Graph::DataLayout& data : message.layouts()) {
    v1::Layout layout;
    if (!layout.ParseFromString(data.layout())) return Damaged();
    WEFT_ASSIGN_OR_RETURN(origin.layouts[data.handle()], check::ToLayout(layout));
  }
  return origin;
}

absl::StatusOr<check::CheckedGraph> GraphOrigin::Check(const check::Catalog& now) const {
  return check::CheckGraph(source->message, OriginCatalog(*this, now));
}

}  // namespace weft::api
