#include "server/api/graph_catalog.h"

#include <algorithm>

#include "server/check/structure_key.h"
#include "server/check/values.h"

namespace weft::api {
namespace {

// A Program takes several times the bytes of its structure. The last one is kept at any size.
constexpr size_t kMaxPrograms = 128;
constexpr size_t kMaxStructureBytes = 64 << 20;

absl::Status NoSuch(std::string_view thing, uint64_t id) {
  return MakeError(absl::StatusCode::kNotFound, {}, absl::StrCat("there is no ", thing, " ", id),
                   "it was removed, or its session ended");
}

}  // namespace

GraphCatalog::GraphCatalog(EventLoop& loop, Engine& engine, Compiler& compiler,
                           const Sessions& sessions, const DataCatalog& data, int device_count)
    : loop_(loop),
      engine_(engine),
      compiler_(compiler),
      sessions_(sessions),
      data_(data),
      device_count_(device_count) {}

absl::StatusOr<uint64_t> GraphCatalog::AddModule(const v1::Module& message, SessionId session) {
  WEFT_RETURN_IF_ERROR(sessions_.CheckOpen(session));
  WEFT_ASSIGN_OR_RETURN(Module module, check::ToModule(message));
  modules_[++last_module_id_] = {std::make_shared<Module>(std::move(module)), session};
  return last_module_id_;
}

absl::Status GraphCatalog::RemoveModule(uint64_t id) {
  return modules_.erase(id) > 0 ? absl::OkStatus() : NoSuch("module", id);
}

void GraphCatalog::Build(v1::Graph message, SessionId session, std::weak_ptr<void> waiter,
                         Engine::Done<absl::StatusOr<Built>> done) {
  if (absl::Status open = sessions_.CheckOpen(session); !open.ok()) return std::move(done)(open);
  absl::StatusOr<check::CheckedGraph> checked = check::CheckGraph(std::move(message), *this);
  if (!checked.ok()) return std::move(done)(checked.status());
  std::string structure = check::StructureKey(checked->graph);
  if (std::shared_ptr<const Program> program = FindProgram(structure)) {
    return std::move(done)(Complete(std::move(program), *std::move(checked), session, 0));
  }

  auto program = std::make_shared<Program>(Program{.graph = std::move(checked->graph)});
  auto status = std::make_shared<absl::Status>();
  loop_.InBackground(
      [&compiler = compiler_, program, status] {
        absl::StatusOr<CompiledGraph> compiled = compiler.Compile(program->graph);
        *status = compiled.status();
        if (compiled.ok()) program->compiled = *std::move(compiled);
      },
      [this, program, status, session, waiter = std::move(waiter), checked = *std::move(checked),
       structure = std::move(structure), done = std::move(done)]() mutable {
        if (waiter.expired()) return;
        if (!status->ok()) return std::move(done)(*status);
        // Its twin may have been compiled meanwhile.
        std::shared_ptr<const Program> shared = FindProgram(structure);
        if (!shared) KeepProgram(std::move(structure), shared = program);
        std::move(done)(Complete(std::move(shared), std::move(checked), session,
                                 program->compiled.kernels_compiled));
      });
}

absl::StatusOr<GraphCatalog::Built> GraphCatalog::Complete(std::shared_ptr<const Program> program,
                                                           check::CheckedGraph checked,
                                                           SessionId session,
                                                           uint64_t kernels_compiled) {
  WEFT_RETURN_IF_ERROR(sessions_.CheckOpen(session));
  Built built{.kernels_compiled = kernels_compiled};
  WEFT_ASSIGN_OR_RETURN(built.graph, RunnableGraph::Create(engine_, data_, std::move(program),
                                                           std::move(checked), session));
  return built;
}

std::shared_ptr<const Program> GraphCatalog::FindProgram(const std::string& structure) {
  const auto found = std::ranges::find(programs_, structure, &CachedProgram::structure);
  if (found == programs_.end()) return nullptr;
  programs_.splice(programs_.begin(), programs_, found);
  return found->program;
}

void GraphCatalog::KeepProgram(std::string structure, std::shared_ptr<const Program> program) {
  structure_bytes_ += structure.size();
  programs_.push_front({std::move(structure), std::move(program)});
  while (programs_.size() > kMaxPrograms ||
         (programs_.size() > 1 && structure_bytes_ > kMaxStructureBytes)) {
    structure_bytes_ -= programs_.back().structure.size();
    programs_.pop_back();
  }
}

uint64_t GraphCatalog::Add(std::unique_ptr<RunnableGraph> graph) {
  graphs_[++last_graph_id_] = std::move(graph);
  return last_graph_id_;
}

absl::StatusOr<RunnableGraph*> GraphCatalog::Find(uint64_t id) const {
  const auto found = graphs_.find(id);
  if (found == graphs_.end()) return NoSuch("graph", id);
  return found->second.get();
}

absl::Status GraphCatalog::Remove(uint64_t id) {
  return graphs_.erase(id) > 0 ? absl::OkStatus() : NoSuch("graph", id);
}

void GraphCatalog::EndSession(SessionId session) {
  absl::erase_if(modules_, [&](const auto& entry) { return entry.second.session == session; });
  absl::erase_if(graphs_, [&](const auto& entry) { return entry.second->session() == session; });
}

absl::StatusOr<Layout> GraphCatalog::LayoutOf(const v1::DataHandle& handle) const {
  WEFT_ASSIGN_OR_RETURN(const DataCatalog::Entry entry, data_.Find(handle));
  return entry->layout;
}

std::shared_ptr<const Module> GraphCatalog::FindModule(uint64_t id) const {
  const auto found = modules_.find(id);
  return found == modules_.end() ? nullptr : found->second.module;
}

std::shared_ptr<const check::GraphSource> GraphCatalog::FindGraph(uint64_t id) const {
  const auto found = graphs_.find(id);
  return found == graphs_.end() ? nullptr : found->second->source();
}

}  // namespace weft::api
