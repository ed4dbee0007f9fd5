// Holds a tenant's modules and registered graphs, and checks and compiles graph messages.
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

// Use it only on the tenant's loop. Any `done` may be called before the function returns. With a
// state directory, named graphs and modules without a session are stored, and `done` is called only
// once the disk has the addition or removal.
class GraphCatalog final : private check::Catalog {
 public:
  struct Built {
    std::unique_ptr<RunnableGraph> graph;
    uint64_t kernels_compiled = 0;
  };

  // `disk` is null without a state directory.
  GraphCatalog(EventLoop& loop, Engine& engine, Compiler& compiler, QuotaChecks& quota_checks,
               Disk* disk, const Sessions& sessions, const NameTable& data, int device_count,
               uint64_t first_id);

  // Restore and Rebuild block, and recompile any kernels that the cache has lost. If Restore can't
  // rebuild a graph, the graph keeps its name and each use of it reports why.
  void Restore(const store::TenantStore::Contents& contents);
  absl::StatusOr<Built> Rebuild(const state::Graph& message);

  void AddModule(const v1::Module& message, SessionId session, Done<absl::StatusOr<uint64_t>> done);
  void RemoveModule(uint64_t id, Done<absl::Status> done);

  // Checks the graph, and compiles it in the background. `done` is never called if `waiter` expires
  // during the compilation. `waiter` must not outlive the catalog.
  void Build(v1::Graph message, SessionId session, std::weak_ptr<void> waiter,
             Done<absl::StatusOr<Built>> done);

  // Checks that a graph can be added with this name, which may be empty, and session.
  absl::Status CheckAdd(const std::string& name, SessionId session) const;
  void Add(std::unique_ptr<RunnableGraph> graph, std::string name,
           Done<absl::StatusOr<uint64_t>> done);
  // Finds a graph to run. It fails if the tenant no longer has a privilege that the graph needs.
  absl::StatusOr<RunnableGraph*> Find(uint64_t id) const;
  void Remove(uint64_t id, Done<absl::Status> done);
  v1::ListGraphsResponse List(uint64_t after_id) const;

  void EndSession(SessionId session);
  // Empties the cache of recently built programs, and each graph's cache of prepared runs.
  void ForgetPrograms();

  size_t size() const { return graphs_.size(); }
  size_t module_count() const { return modules_.size(); }
  uint64_t last_id() const { return std::max(last_module_id_, last_graph_id_); }

 private:
  struct ModuleEntry {
    std::shared_ptr<const Module> module;
    SessionId session = SessionId::kNone;
    uint64_t stored_bytes = 0;  // Zero unless the module is on disk.
  };
  struct GraphEntry {
    absl::StatusOr<std::unique_ptr<RunnableGraph>> graph = std::unique_ptr<RunnableGraph>();
    std::string name;
    uint64_t stored_bytes = 0;  // Zero unless the graph is on disk.
  };
  struct CachedProgram {
    std::string structure;
    std::shared_ptr<const Program> program;
    size_t bytes = 0;
  };
  // A graph that has been checked and is waiting to be compiled.
  struct PendingGraph {
    check::CheckedGraph checked;
    std::shared_ptr<const GraphOrigin> origin;
    SessionId session = SessionId::kNone;
    absl::Status native_code;
    std::string structure;
    size_t program_bytes = 0;  // Set by TakeProgram.
  };

  int DeviceCount() const override { return device_count_; }
  absl::StatusOr<Layout> LayoutOf(const v1::DataHandle& handle) const override;
  bool IsFrozen(const v1::DataHandle& handle) const override;
  std::shared_ptr<const Module> FindModule(uint64_t id) const override;
  std::shared_ptr<const check::GraphSource> FindGraph(uint64_t id) const override;

  PendingGraph MakePending(check::CheckedGraph checked, GraphOrigin origin, SessionId session);
  std::shared_ptr<Program> TakeProgram(PendingGraph& pending);
  absl::Status CheckMemory(const Graph& graph, const PendingGraph& pending) const;
  std::shared_ptr<const Program> FindProgram(const std::string& structure, const Graph& graph);
  void KeepProgram(CachedProgram program);
  absl::StatusOr<Built> CompleteCompiled(std::shared_ptr<const Program> program,
                                         PendingGraph pending);
  absl::StatusOr<Built> Complete(std::shared_ptr<const Program> program, PendingGraph pending,
                                 uint64_t kernels_compiled);

  void Store(uint64_t bytes, std::string_view what, Disk::Work put, Done<absl::Status> done);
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
  std::list<CachedProgram> programs_;  // The most recently used comes first.
  size_t program_bytes_ = 0;           // The total size of programs_.
  // The layouts that the checker has looked up for the graph that it is checking now.
  mutable std::map<std::string, Layout> asked_layouts_;
};

}  // namespace weft::api
