// A tenant's modules and graphs, and the way from a graph's message to one that can run.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/api/data_catalog.h"
#include "server/api/runnable_graph.h"
#include "server/check/check.h"
#include "server/compile/compiler.h"

namespace weft::api {

class GraphCatalog final : private check::Catalog {
 public:
  struct Built {
    std::unique_ptr<RunnableGraph> graph;
    uint64_t kernels_compiled = 0;
  };

  GraphCatalog(EventLoop& loop, Engine& engine, Compiler& compiler, const Sessions& sessions,
               const DataCatalog& data, int device_count);

  absl::StatusOr<uint64_t> AddModule(const v1::Module& message, SessionId session);
  absl::Status RemoveModule(uint64_t id);

  // Checks and compiles. `done` may be called before this returns. It is dropped if `waiter`, which
  // must not outlive the catalog, is gone by the time that the graph is compiled.
  void Build(v1::Graph message, SessionId session, std::weak_ptr<void> waiter,
             Engine::Done<absl::StatusOr<Built>> done);

  uint64_t Add(std::unique_ptr<RunnableGraph> graph);
  absl::StatusOr<RunnableGraph*> Find(uint64_t id) const;
  absl::Status Remove(uint64_t id);

  void EndSession(SessionId session);
  size_t size() const { return graphs_.size(); }

 private:
  struct KeptModule {
    std::shared_ptr<const Module> module;
    SessionId session = SessionId::kNone;
  };
  struct CachedProgram {
    std::string structure;
    std::shared_ptr<const Program> program;
  };

  int DeviceCount() const override { return device_count_; }
  absl::StatusOr<Layout> LayoutOf(const v1::DataHandle& handle) const override;
  std::shared_ptr<const Module> FindModule(uint64_t id) const override;
  std::shared_ptr<const check::GraphSource> FindGraph(uint64_t id) const override;

  std::shared_ptr<const Program> FindProgram(const std::string& structure);
  void KeepProgram(std::string structure, std::shared_ptr<const Program> program);
  absl::StatusOr<Built> Complete(std::shared_ptr<const Program> program,
                                 check::CheckedGraph checked, SessionId session,
                                 uint64_t kernels_compiled);

  EventLoop& loop_;
  Engine& engine_;
  Compiler& compiler_;
  const Sessions& sessions_;
  const DataCatalog& data_;
  const int device_count_;
  absl::flat_hash_map<uint64_t, KeptModule> modules_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<RunnableGraph>> graphs_;
  uint64_t last_module_id_ = 0;
  uint64_t last_graph_id_ = 0;
  std::list<CachedProgram> programs_;  // The last used first.
  size_t structure_bytes_ = 0;         // Of those.
};

}  // namespace weft::api
