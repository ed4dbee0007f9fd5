#include "server/daemon/tenant/graph_catalog.h"

#include <algorithm>
#include <new>
#include <system_error>

#include "absl/time/clock.h"
#include "base/log.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/structure_key.h"
#include "server/daemon/check/values.h"
#include "server/daemon/tenant/response_limits.h"
#include "state.pb.h"

namespace weft::api {
namespace {

using store::TenantStore;

// Limits on the cache of programs. The most recent program stays however large it is.
constexpr size_t kMaxPrograms = 128;
constexpr size_t kMaxProgramBytes = 256 << 20;

absl::Status NoSuch(std::string_view thing, uint64_t id) {
  return MakeError(absl::StatusCode::kNotFound, {}, absl::StrCat("there is no ", thing, " ", id),
                   "it was removed, or its session ended");
}

// Estimates the memory that a graph and its structure key take.
size_t BytesOf(const check::CheckedGraph& checked, const std::string& structure) {
  constexpr size_t kBytesForEachOfTheKey = 4;
  const Graph& graph = checked.graph;
  // The size of the request approximates the size of the text in the tasks.
  size_t bytes = kBytesForEachOfTheKey * structure.size() + checked.source->inlined.bytes;
  for (const Task& task : graph.tasks) {
    bytes += sizeof task + task.name.size() + task.operands.size() * sizeof(Operand) +
             task.after.size() * sizeof(TaskId);
  }
  return bytes + graph.argument_pool.bytes() + graph.variables.size() * sizeof(Variable);
}

// Estimates the memory that a registered graph takes even if it shares its program.
size_t InterfaceBytes(const check::CheckedGraph& checked) {
  return 1024 + 128 * (checked.interface.data.size() + checked.interface.parameters.size()) +
         sizeof(uint32_t) * checked.graph.variables.size();
}

absl::Status Compile(Compiler& compiler, std::optional<absl::Duration> quota,
                     Program& program) try {
  const absl::Time start = absl::Now();
  absl::StatusOr<CompiledGraph> compiled =
      compiler.Compile(program.graph, start + quota.value_or(absl::InfiniteDuration()));
  if (compiled.ok()) {
    program.compiled = *std::move(compiled);
    return absl::OkStatus();
  }
  if (!quota || !absl::IsDeadlineExceeded(compiled.status())) return compiled.status();
  return QuotaExceeded(
      {"compile_time", absl::ToDoubleSeconds(*quota), absl::ToDoubleSeconds(absl::Now() - start)},
      "the graph took too many seconds to compile",
      "make its code simpler, or ask an admin to raise the quota");
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("the daemon has no memory left to compile the graph");
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(absl::StrCat("can't compile the graph: ", error.what()));
}

}  // namespace

GraphCatalog::GraphCatalog(EventLoop& loop, Engine& engine, Compiler& compiler,
                           QuotaChecks& quota_checks, Disk* disk, const Sessions& sessions,
                           const NameTable& data, int device_count, uint64_t first_id)
    : loop_(loop),
      engine_(engine),
      compiler_(compiler),
      quota_checks_(quota_checks),
      disk_(disk),
      sessions_(sessions),
      data_(data),
      device_count_(device_count),
      last_module_id_(first_id - 1),
      last_graph_id_(first_id - 1) {}

void GraphCatalog::Restore(const TenantStore::Contents& contents) {
  const absl::Status damaged = absl::DataLossError("its record is damaged");
  const auto report = [&](std::string_view event, uint64_t id, const absl::Status& why) {
    Log(LogLevel::kWarning, event,
        {{"tenant", quota_checks_.policy().name}, {"id", id}, {"why", why.message()}});
  };
  for (const auto& [id, bytes] : contents.modules) {
    v1::Module message;
    absl::StatusOr<Module> module =
        message.ParseFromString(bytes) ? check::ToModule(message) : damaged;
    if (!module.ok()) {
      report("module_lost", id, module.status());
      continue;
    }
    modules_[id] = {
        quota_checks_.CountInDaemon(std::make_shared<Module>(*std::move(module)), bytes.size()),
        SessionId::kNone, bytes.size()};
    quota_checks_.AddStoredBytes(bytes.size());
  }
  for (const auto& [id, name, bytes] : contents.graphs) {
    state::Graph message;
    absl::StatusOr<Built> built = message.ParseFromString(bytes) ? Rebuild(message) : damaged;
    GraphEntry kept{.name = name, .stored_bytes = bytes.size()};
    if (built.ok()) {
      kept.graph = std::move(built->graph);
    } else {
      report("graph_lost", id, built.status());
      kept.graph = absl::FailedPreconditionError(
          absl::StrCat("graph ", check::Quote(name),
                       " could not be built again when the daemon started, so register it anew: ",
                       built.status().message()));
    }
    quota_checks_.AddStoredBytes(bytes.size());
    Keep(id, std::move(kept));
  }
}

absl::StatusOr<GraphCatalog::Built> GraphCatalog::Rebuild(const state::Graph& message) {
  WEFT_ASSIGN_OR_RETURN(GraphOrigin origin, GraphOrigin::FromMessage(message));
  WEFT_ASSIGN_OR_RETURN(check::CheckedGraph checked, origin.Check(*this));
  PendingGraph pending = MakePending(std::move(checked), std::move(origin), SessionId::kNone);
  WEFT_RETURN_IF_ERROR(quota_checks_.CheckNativeCode(pending.native_code));
  if (std::shared_ptr<const Program> program =
          FindProgram(pending.structure, pending.checked.graph)) {
    return Complete(std::move(program), std::move(pending), 0);
  }
  auto program = TakeProgram(pending);
  WEFT_RETURN_IF_ERROR(Compile(compiler_, quota_checks_.policy().quotas.compile_time, *program));
  return CompleteCompiled(std::move(program), std::move(pending));
}

void GraphCatalog::Store(uint64_t bytes, std::string_view what, Disk::Work put,
                         Done<absl::Status> done) {
  if (absl::Status room = quota_checks_.MakeRoomOnDisk(bytes, what); !room.ok()) {
    return std::move(done)(room);
  }
  quota_checks_.AddStoredBytes(bytes);
  disk_->Do(std::move(put),
            [this, bytes, done = std::move(done)](const absl::Status& status) mutable {
              if (!status.ok()) quota_checks_.RemoveStoredBytes(bytes);
              std::move(done)(status);
            });
}

void GraphCatalog::AddModule(const v1::Module& message, SessionId session,
                             Done<absl::StatusOr<uint64_t>> done) {
  absl::StatusOr<Module> module = check::ToModule(message);
  absl::Status status = sessions_.CheckOpen(session);
  status.Update(module.ok() ? quota_checks_.CheckModule(*module) : module.status());
  status.Update(quota_checks_.CheckNewHandle());
  if (!status.ok()) return std::move(done)(status);
  auto counted = quota_checks_.CountInDaemon(std::make_shared<Module>(*std::move(module)),
                                             message.SpaceUsedLong());
  if (status = quota_checks_.CheckDaemonMemory("the module"); !status.ok())
    return std::move(done)(status);
  const uint64_t id = ++last_module_id_;
  modules_[id] = {std::move(counted), session};
  if (disk_ == nullptr || session != SessionId::kNone) return std::move(done)(id);

  store::ModuleRecord record{id, message.SerializeAsString()};
  const uint64_t bytes = record.module.size();
  Store(
      bytes, "the module",
      [record = std::move(record)](TenantStore& store) { return store.PutModule(record); },
      [this, id, bytes, done = std::move(done)](const absl::Status& stored) mutable {
        if (!stored.ok()) {
          modules_.erase(id);
          return std::move(done)(stored);
        }
        if (const auto found = modules_.find(id); found != modules_.end()) {
          found->second.stored_bytes = bytes;
        } else {
          quota_checks_.RemoveStoredBytes(bytes);
        }
        std::move(done)(id);
      });
}

void GraphCatalog::RemoveModule(uint64_t id, Done<absl::Status> done) {
  const auto found = modules_.find(id);
  if (found == modules_.end()) return std::move(done)(NoSuch("module", id));
  if (disk_ == nullptr || found->second.session != SessionId::kNone) {
    DropModule(id);
    return std::move(done)(absl::OkStatus());
  }
  disk_->Do([id](TenantStore& store) { return store.DropModule(id); },
            [this, id, done = std::move(done)](const absl::Status& status) mutable {
              if (status.ok()) DropModule(id);
              std::move(done)(status);
            });
}

void GraphCatalog::DropModule(uint64_t id) {
  if (const auto node = modules_.extract(id)) {
    quota_checks_.RemoveStoredBytes(node.mapped().stored_bytes);
  }
}

GraphCatalog::PendingGraph GraphCatalog::MakePending(check::CheckedGraph checked,
                                                     GraphOrigin origin, SessionId session) {
  checked.source = quota_checks_.CountInDaemon(
      checked.source, checked.source->message.SpaceUsedLong() + InterfaceBytes(checked));
  origin.source = checked.source;
  PendingGraph pending{std::move(checked), std::make_shared<GraphOrigin>(std::move(origin)),
                       session};
  pending.native_code = FindNativeCode(pending.checked.graph);
  pending.structure = check::StructureKey(pending.checked.graph);
  return pending;
}

std::shared_ptr<Program> GraphCatalog::TakeProgram(PendingGraph& pending) {
  pending.program_bytes = BytesOf(pending.checked, pending.structure);
  return quota_checks_.CountInDaemon(
      std::make_shared<Program>(Program{.graph = std::move(pending.checked.graph)}),
      pending.program_bytes);
}

// Checks that there is memory for the graph, and for its inline values, which become stored data.
absl::Status GraphCatalog::CheckMemory(const Graph& graph, const PendingGraph& pending) const {
  WEFT_RETURN_IF_ERROR(quota_checks_.CheckDaemonMemory("the graph"));
  absl::flat_hash_set<const v1::Data*> counted;
  uint64_t bytes = 0;
  for (const auto& [variable, data] : pending.checked.values) {
    if (!counted.insert(data).second) continue;
    bytes += HeapBytesOfData(graph.variables[variable].layout.PieceCount(), device_count_ + 1);
  }
  return quota_checks_.CheckDaemonMemory("the tiles of the graph's values", bytes);
}

void GraphCatalog::Build(v1::Graph message, SessionId session, std::weak_ptr<void> waiter,
                         Done<absl::StatusOr<Built>> done) {
  if (absl::Status open = sessions_.CheckOpen(session); !open.ok()) return std::move(done)(open);
  absl::StatusOr<check::CheckedGraph> checked =
      Metered(*quota_checks_.usage().work, "the graph",
              [&] { return check::CheckGraph(std::move(message), *this); });
  GraphOrigin origin{.layouts = std::exchange(asked_layouts_, {})};
  if (!checked.ok()) return std::move(done)(checked.status());
  PendingGraph pending = MakePending(*std::move(checked), std::move(origin), session);
  if (absl::Status allowed = quota_checks_.CheckNativeCode(pending.native_code); !allowed.ok()) {
    return std::move(done)(allowed);
  }
  std::shared_ptr<const Program> cached = FindProgram(pending.structure, pending.checked.graph);
  std::shared_ptr<Program> program = cached ? nullptr : TakeProgram(pending);
  const absl::Status room = CheckMemory(cached ? cached->graph : program->graph, pending);
  if (!room.ok()) return std::move(done)(room);
  if (cached) return std::move(done)(Complete(std::move(cached), std::move(pending), 0));

  auto status = std::make_shared<absl::Status>();
  loop_.InBackground([&compiler = compiler_, quota = quota_checks_.policy().quotas.compile_time,
                      program, status] { *status = Compile(compiler, quota, *program); },
                     [this, program, status, waiter = std::move(waiter),
                      pending = std::move(pending), done = std::move(done)]() mutable {
                       if (waiter.expired()) return;
                       if (status->ok())
                         *status = quota_checks_.MakeRoomOnDisk(0, "the graph's compiled kernels");
                       if (status->ok())
                         return std::move(done)(CompleteCompiled(program, std::move(pending)));
                       program = nullptr;
                       quota_checks_.MakeRoomOnDisk(0, "").IgnoreError();
                       std::move(done)(*status);
                     });
}

absl::StatusOr<GraphCatalog::Built> GraphCatalog::CompleteCompiled(
    std::shared_ptr<const Program> program, PendingGraph pending) {
  const uint64_t kernels_compiled = program->compiled.kernels_compiled;
  // An identical graph may have been compiled meanwhile.
  std::shared_ptr<const Program> shared = FindProgram(pending.structure, program->graph);
  if (!shared) {
    shared = std::move(program);
    KeepProgram({std::move(pending.structure), shared, pending.program_bytes});
  }
  return Complete(std::move(shared), std::move(pending), kernels_compiled);
}

absl::StatusOr<GraphCatalog::Built> GraphCatalog::Complete(std::shared_ptr<const Program> program,
                                                           PendingGraph pending,
                                                           uint64_t kernels_compiled) {
  WEFT_RETURN_IF_ERROR(sessions_.CheckOpen(pending.session));
  WEFT_RETURN_IF_ERROR(quota_checks_.CheckNativeCode(pending.native_code));
  WEFT_ASSIGN_OR_RETURN(
      auto graph,
      RunnableGraph::Create(engine_, data_, std::move(program), std::move(pending.checked),
                            std::move(pending.origin), pending.native_code, pending.session));
  return Built{std::move(graph), kernels_compiled};
}

std::shared_ptr<const Program> GraphCatalog::FindProgram(const std::string& structure,
                                                         const Graph& graph) {
  const auto found = std::ranges::find_if(programs_, [&](const CachedProgram& cached) {
    return cached.structure == structure && check::HaveSameTasks(cached.program->graph, graph);
  });
  if (found == programs_.end()) return nullptr;
  programs_.splice(programs_.begin(), programs_, found);
  return found->program;
}

void GraphCatalog::KeepProgram(CachedProgram program) {
  program_bytes_ += programs_.emplace_front(std::move(program)).bytes;
  while (programs_.size() > kMaxPrograms ||
         (programs_.size() > 1 &&
          program_bytes_ > quota_checks_.usage().CacheLimit(kMaxProgramBytes))) {
    program_bytes_ -= programs_.back().bytes;
    programs_.pop_back();
  }
}

void GraphCatalog::ForgetPrograms() {
  for (const auto& [id, kept] : graphs_) {
    if (kept.graph.ok()) (*kept.graph)->ForgetRuns();
  }
  programs_.clear();
  program_bytes_ = 0;
}

absl::Status GraphCatalog::CheckAdd(const std::string& name, SessionId session) const {
  if (!name.empty()) {
    WEFT_RETURN_IF_ERROR(check::CheckName("graph", name));
    if (session != SessionId::kNone) {
      return MakeError(
          absl::StatusCode::kInvalidArgument, {}, "a graph can't have both a name and a session",
          "a named graph stays until it is removed; a session's goes with the session");
    }
  }
  return named_.contains(name) ? absl::OkStatus() : quota_checks_.CheckNewHandle();
}

void GraphCatalog::Add(std::unique_ptr<RunnableGraph> graph, std::string name,
                       Done<absl::StatusOr<uint64_t>> done) {
  if (absl::Status room = CheckAdd(name, graph->session()); !room.ok()) {
    return std::move(done)(room);
  }
  const uint64_t id = ++last_graph_id_;
  if (disk_ == nullptr || name.empty()) {
    Keep(id, {std::move(graph), std::move(name)});
    return std::move(done)(id);
  }
  state::Graph message;
  graph->origin()->ToMessage(message);
  store::GraphRecord record{id, name, message.SerializeAsString()};
  const uint64_t bytes = record.graph.size();
  Store(
      bytes, "the graph",
      [record = std::move(record)](TenantStore& store) { return store.PutGraph(record); },
      [this, id, kept = GraphEntry{std::move(graph), std::move(name), bytes},
       done = std::move(done)](const absl::Status& stored) mutable {
        if (!stored.ok()) return std::move(done)(stored);
        Keep(id, std::move(kept));
        std::move(done)(id);
      });
}

void GraphCatalog::Keep(uint64_t id, GraphEntry graph) {
  if (!graph.name.empty()) {
    if (const auto old = named_.find(graph.name); old != named_.end()) DropGraph(old->second);
    named_[graph.name] = id;
  }
  graphs_[id] = std::move(graph);
}

void GraphCatalog::DropGraph(uint64_t id) {
  if (const auto node = graphs_.extract(id)) {
    named_.erase(node.mapped().name);
    quota_checks_.RemoveStoredBytes(node.mapped().stored_bytes);
  }
}

absl::StatusOr<RunnableGraph*> GraphCatalog::Find(uint64_t id) const {
  const auto found = graphs_.find(id);
  if (found == graphs_.end()) return NoSuch("graph", id);
  const auto& graph = found->second.graph;
  if (!graph.ok()) return graph.status();
  // The privilege may have been taken away since it was built.
  WEFT_RETURN_IF_ERROR(quota_checks_.CheckNativeCode((*graph)->native_code()));
  return graph->get();
}

void GraphCatalog::Remove(uint64_t id, Done<absl::Status> done) {
  const auto found = graphs_.find(id);
  if (found == graphs_.end()) return std::move(done)(NoSuch("graph", id));
  if (found->second.stored_bytes == 0) {
    DropGraph(id);
    return std::move(done)(absl::OkStatus());
  }
  disk_->Do([id](TenantStore& store) { return store.DropGraph(id); },
            [this, id, done = std::move(done)](const absl::Status& status) mutable {
              if (status.ok()) DropGraph(id);
              std::move(done)(status);
            });
}

v1::ListGraphsResponse GraphCatalog::List(uint64_t after_id) const {
  v1::ListGraphsResponse response;
  auto next = graphs_.upper_bound(after_id);
  for (; next != graphs_.end() && response.graphs_size() < kMaxListed; ++next) {
    const auto& [id, kept] = *next;
    v1::GraphInfo& info = *response.add_graphs();
    info.set_id(id);
    info.set_name(kept.name);
    if (kept.graph.ok()) info.set_tasks((*kept.graph)->task_count());
  }
  response.set_more(next != graphs_.end());
  return response;
}

void GraphCatalog::EndSession(SessionId session) {
  absl::erase_if(modules_, [&](const auto& entry) { return entry.second.session == session; });
  absl::erase_if(graphs_, [&](const auto& entry) {
    return entry.second.graph.ok() && (*entry.second.graph)->session() == session;
  });
}

absl::StatusOr<Layout> GraphCatalog::LayoutOf(const v1::DataHandle& handle) const {
  WEFT_ASSIGN_OR_RETURN(const NameTable::Entry entry, data_.Find(handle));
  return asked_layouts_[handle.SerializeAsString()] = entry->layout;
}

bool GraphCatalog::IsFrozen(const v1::DataHandle& handle) const {
  const absl::StatusOr<NameTable::Entry> entry = data_.Find(handle);
  return entry.ok() && engine_.Inspect(*(*entry)->data).frozen;
}

std::shared_ptr<const Module> GraphCatalog::FindModule(uint64_t id) const {
  const auto found = modules_.find(id);
  return found == modules_.end() ? nullptr : found->second.module;
}

std::shared_ptr<const check::GraphSource> GraphCatalog::FindGraph(uint64_t id) const {
  const auto found = graphs_.find(id);
  return found == graphs_.end() || !found->second.graph.ok()
             ? nullptr
             : (*found->second.graph)->origin()->source;
}

}  // namespace weft::api
