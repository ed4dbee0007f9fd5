// A tenant's modules and graphs, and the way from a graph's message to one that can run.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "server/compiler/compiler.h"
#include "server/daemon/check/check.h"
#include "server/daemon/tenant/disk.h"
#include "server/daemon/tenant/graph_origin.h"
#include "server/daemon/tenant/name_table.h"
#include "server/daemon/tenant/quota_checks.h"
#include "server/daemon/tenant/runnable_graph.h"

namespace weft::api {

// Named graphs, and modules without a session, are on disk before they are said to be added, and
// gone from it before they are said to be removed. Any `done` may be called at once.
class GraphCatalog final : private check::Catalog {
 public:
  struct Built {
    std::unique_ptr<RunnableGraph> graph;
    uint64_t kernels_compiled = 0;
  };

  struct Parts {
    EventLoop& loop;
    Engine& engine;
    Compiler& compiler;
    QuotaChecks& quota_checks;
    Disk* disk;  // Null without a state directory.
    const Sessions& sessions;
    const NameTable& data;
  };

  GraphCatalog(const Parts& parts, int device_count, uint64_t first_id);

  // These two block, and compile what the cache has lost. A graph that can't be built again keeps
  // its name, and each use of it says why.
  void Restore(const store::TenantStore::Contents& contents);
  absl::StatusOr<Built> Rebuild(const state::Graph& message);

  void AddModule(const v1::Module& message, SessionId session,
                 Engine::Done<absl::StatusOr<uint64_t>> done);
  void RemoveModule(uint64_t id, Engine::Done<absl::Status> done);

  // Checks and compiles. `done` is dropped if `waiter`, which must not outlive the catalog, is gone
  // by the time that the graph is compiled.
  void Build(v1::Graph message, SessionId session, std::weak_ptr<void> waiter,
             Engine::Done<absl::StatusOr<Built>> done);

  // Whether there is room for a graph of this name, which may be empty.
  absl::Status CheckAdd(const std::string& name, SessionId session) const;
  void Add(std::unique_ptr<RunnableGraph> graph, std::string name,
           Engine::Done<absl::StatusOr<uint64_t>> done);
  // For a run.
  absl::StatusOr<RunnableGraph*> Find(uint64_t id) const;
  void Remove(uint64_t id, Engine::Done<absl::Status> done);
  v1::ListGraphsResponse List(uint64_t after_id) const;

  void EndSession(SessionId session);
  // Forgets the programs of the graphs that were built lately, and each graph's prepared runs.
  void ForgetPrograms();

  size_t size() const { return graphs_.size(); }
  size_t module_count() const { return modules_.size(); }
  uint64_t last_id() const { return std::max(last_module_id_, last_graph_id_); }

 private:
  struct ModuleEntry {
    std::shared_ptr<const Module> module;
    SessionId session = SessionId::kNone;
    uint64_t stored_bytes = 0;  // 0 unless it is on disk.
  };
  struct GraphEntry {
    absl::StatusOr<std::unique_ptr<RunnableGraph>> graph = std::unique_ptr<RunnableGraph>();
    std::string name;
    uint64_t stored_bytes = 0;  // Likewise.
  };
  struct CachedProgram {
    std::string structure;
    std::shared_ptr<const Program> program;
    size_t bytes = 0;
  };
  // A graph between checking and compiling.
  struct PendingGraph {
    check::CheckedGraph checked;
    std::shared_ptr<const GraphOrigin> origin;
    SessionId session = SessionId::kNone;
    absl::Status native_code;
    std::string structure;
    size_t program_bytes = 0;  // Once its graph has been taken.
  };

  int DeviceCount() const override { return device_count_; }
  absl::StatusOr<Layout> LayoutOf(const v1::DataHandle& handle) const override;
  std::shared_ptr<const Module> FindModule(uint64_t id) const override;
  std::shared_ptr<const check::GraphSource> FindGraph(uint64_t id) const override;

  PendingGraph MakePending(check::CheckedGraph checked, GraphOrigin origin, SessionId session);
  std::shared_ptr<Program> TakeProgram(PendingGraph& pending);
  absl::Status CheckValues(const Graph& graph, const PendingGraph& pending) const;
  std::shared_ptr<const Program> FindProgram(const std::string& structure, const Graph& graph);
  void KeepProgram(CachedProgram program);
  absl::StatusOr<Built> CompleteCompiled(std::shared_ptr<const Program> program,
                                         PendingGraph pending);
  absl::StatusOr<Built> Complete(std::shared_ptr<const Program> program, PendingGraph pending,
                                 uint64_t kernels_compiled);

  void Store(uint64_t bytes, std::string_view what, Disk::Work put, Disk::Done done);
  void Keep(uint64_t id, GraphEntry graph);
  void DropGraph(uint64_t id);
  void DropModule(uint64_t id);

  EventLoop& loop_;
  Engine& engine_;
  Compiler& compiler_;
  QuotaChecks& quota_checks_;
  Disk* const disk_;
  const Sessions& sessions_;
  const NameTable& data_;
  const int device_count_;
  absl::flat_hash_map<uint64_t, ModuleEntry> modules_;
  absl::btree_map<uint64_t, GraphEntry> graphs_;
  absl::flat_hash_map<std::string, uint64_t> named_;
  uint64_t last_module_id_;
  uint64_t last_graph_id_;
  std::list<CachedProgram> programs_;                    // The last used first.
  size_t program_bytes_ = 0;                             // Of those.
  mutable std::map<std::string, Layout> asked_layouts_;  // By the graph that is being checked.
};

}  // namespace weft::api
