// A compiled graph, and the way from a run's options to a request for the engine.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/daemon/check/check.h"
#include "server/daemon/engine/engine.h"
#include "server/daemon/tenant/graph_origin.h"
#include "server/daemon/tenant/name_table.h"
#include "weft/v1/job.pb.h"

namespace weft::api {

// What runs with the same bindings, inputs, outputs and flags have in common.
struct ResolvedRun {
  std::shared_ptr<const Program> program;
  std::shared_ptr<PreparedRun> prepared;
  std::vector<VariableId> inputs;  // In the order of their names.
  std::vector<VariableId> outputs;
  uint64_t bytes = 0;                     // Of those two.
  std::vector<NameTable::Entry> data;     // In the order of their variables.
  std::vector<NameTable::Entry> changed;  // Those of them that it may change.
  size_t named_count = 0;                 // How many of them had names at the time.
  std::vector<SessionId> sessions;        // Of the graph and of that data.
  bool awaits = false;
  bool saves = false;
  bool changes_named_data = false;
  bool changes_named_data_before_await = false;
};

struct JobOrder {
  std::shared_ptr<const ResolvedRun> run;
  JobRequest request;  // Without its callbacks.
  uint64_t tag = 0;
  bool detached = false;
  uint64_t kernels_compiled = 0;
  int64_t received_ns = 0;  // For a Submit: by the steady clock, before it was compiled.
  std::string name;
  std::string key;  // For idempotency.
  // If it is kept: what it takes to make the order again.
  std::shared_ptr<const GraphOrigin> origin;
  std::string options;

  bool kept() const { return detached || !key.empty(); }
  // About what it and its outputs take on disk.
  uint64_t KeptBytes() const;
};

class RunnableGraph {
 public:
  // Uploads the graph's `values`. `program` stands for checked.graph.
  static absl::StatusOr<std::unique_ptr<RunnableGraph>> Create(
      Engine& engine, const NameTable& data, std::shared_ptr<const Program> program,
      check::CheckedGraph checked, SessionId session);

  // Takes time in proportion to `options`, once a run like it has been resolved.
  // For a job of an earlier daemon, `data` stands for ResolvedRun::data, whatever the handles say.
  absl::StatusOr<JobOrder> Order(v1::RunOptions&& options,
                                 std::optional<std::vector<NameTable::Entry>> data = std::nullopt);
  void ForgetRuns() { runs_.clear(); }

  SessionId session() const { return session_; }
  const std::shared_ptr<const check::GraphSource>& source() const { return source_; }
  // Without those that only stand for a child graph's ends.
  uint64_t task_count() const { return task_count_; }

  void SetOrigin(std::shared_ptr<const GraphOrigin> origin, absl::Status native_code) {
    origin_ = std::move(origin);
    native_code_ = std::move(native_code);
  }
  const std::shared_ptr<const GraphOrigin>& origin() const { return origin_; }
  // As FindNativeCode gives it.
  const absl::Status& native_code() const { return native_code_; }

 private:
  struct Cached {
    std::shared_ptr<const ResolvedRun> run;
    uint64_t removals = 0;  // NameTable::removals() when it was last known to hold.
  };

  RunnableGraph(Engine& engine, const NameTable& data) : engine_(engine), data_(data) {}

  void Survey();
  absl::StatusOr<std::shared_ptr<const ResolvedRun>> FindOrResolve(const v1::RunOptions& options);
  absl::StatusOr<std::shared_ptr<const ResolvedRun>> Resolve(
      const v1::RunOptions& options, const std::vector<NameTable::Entry>* given) const;
  absl::StatusOr<VariableId> FindArray(std::string_view verb, const std::string& name) const;
  absl::StatusOr<RunShape::Bound> Bind(const check::GraphInterface::Stored& stored,
                                       const std::vector<NameTable::Entry>* data,
                                       ResolvedRun& run) const;
  absl::Status CheckSaves(const RunShape& shape, const ResolvedRun& run) const;
  absl::StatusOr<std::string> Parameters(const v1::RunOptions& options) const;
  absl::Status RefuseData(absl::StatusCode code, VariableId variable, std::string_view problem,
                          std::string_view advice = "") const;

  Engine& engine_;
  const NameTable& data_;
  std::shared_ptr<const Program> program_;
  check::GraphInterface interface_;
  std::shared_ptr<const check::GraphSource> source_;
  std::shared_ptr<const GraphOrigin> origin_;
  absl::Status native_code_;
  SessionId session_ = SessionId::kNone;
  std::vector<RunShape::Bound> values_;

  uint64_t task_count_ = 0;
  IdVector<VariableId, uint32_t> first_change_;  // The number of that task, or past the last.
  uint32_t awaits_end_ = 0;  // The tasks from this number on run after every await.
  std::vector<TaskId> saves_;

  absl::flat_hash_map<std::string, Cached> runs_;
};

}  // namespace weft::api
