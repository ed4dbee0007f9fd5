#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/footprint/run_proofs.h"
#include "server/daemon/check/check.h"
#include "server/daemon/engine/engine.h"
#include "server/daemon/tenant/graph_origin.h"
#include "server/daemon/tenant/name_table.h"
#include "weft/v1/job.pb.h"

namespace weft::api {

// The named data and the sessions that a prepared run depends on, which the engine doesn't know.
// Runs with the same bindings, inputs, outputs and flags share one.
struct RunNames {
  std::shared_ptr<PreparedRun> prepared;
  uint64_t bytes = 0;                     // The size of the run's inputs and outputs.
  std::vector<NameTable::Entry> data;     // In the order of their variables.
  std::vector<NameTable::Entry> changed;  // The part of `data` that the run may change.
  size_t named_count = 0;                 // How much of `data` had a name when it was looked up.
  std::vector<SessionId> sessions;        // The sessions that own the graph and the data.
  bool awaits = false;
  bool saves = false;
  bool changes_named_data = false;
  bool changes_named_data_before_await = false;
};

// Whether the job is detached or has an idempotency key.
bool IsKept(const v1::RunOptions& options);
// Whether the user wrote the task, rather than the checker adding it.
bool IsUserTask(const Task& task);

// A checked request to run a graph, ready for the job registry.
struct JobOrder {
  std::shared_ptr<const RunNames> run;
  JobRequest request;  // The registry adds the callbacks.
  uint64_t tag = 0;
  bool detached = false;
  uint64_t kernels_compiled = 0;
  int64_t received_ns = 0;  // When a Submit arrived, by the steady clock.
  std::string name;
  std::string key;  // The idempotency key.
  // A kept job has these two, from which a later daemon makes the order again.
  std::shared_ptr<const GraphOrigin> origin;
  std::string options;

  bool kept() const { return detached || !key.empty(); }
  // Estimates what the job and its outputs take on disk.
  uint64_t KeptBytes() const;
};

// A compiled graph that turns each run's options into a JobOrder. It is used on the tenant's loop.
class RunnableGraph {
 public:
  // Uploads the graph's `values`. `program` is used in place of `checked.graph`.
  static absl::StatusOr<std::unique_ptr<RunnableGraph>> Create(
      Engine& engine, const NameTable& data, std::shared_ptr<const Program> program,
      check::CheckedGraph checked, std::shared_ptr<const GraphOrigin> origin,
      absl::Status native_code, SessionId session);

  // After the first run of its kind, this takes time in proportion to `options` alone, unless new
  // parameters call for new proofs. A job of an earlier daemon passes its `data`, which is then
  // used in place of what the handles name.
  absl::StatusOr<JobOrder> Order(v1::RunOptions&& options,
                                 std::optional<std::vector<NameTable::Entry>> data = std::nullopt);
  void ForgetRuns() { runs_.clear(); }

  SessionId session() const { return session_; }
  // Leaves out the tasks that only mark the ends of a child graph.
  uint64_t task_count() const { return task_count_; }
  const std::shared_ptr<const GraphOrigin>& origin() const { return origin_; }
  // The result of FindNativeCode for this graph.
  const absl::Status& native_code() const { return native_code_; }

 private:
  struct Cached {
    std::shared_ptr<const RunNames> run;
    uint64_t removals = 0;  // NameTable::removals() when `run` was last found valid.
  };
  struct InitialValue {
    VariableId variable;
    DataRef data;
  };

  RunnableGraph(Engine& engine, const NameTable& data) : engine_(engine), data_(data) {}

  void Survey();
  absl::StatusOr<std::shared_ptr<const RunNames>> FindOrResolve(
      const v1::RunOptions& options, const std::vector<KernelId>& proved);
  absl::StatusOr<std::shared_ptr<const RunNames>> Resolve(
      const v1::RunOptions& options, const std::vector<KernelId>& proved,
      const std::vector<NameTable::Entry>* given) const;
  absl::StatusOr<VariableId> FindArray(std::string_view verb, const std::string& name) const;
  absl::Status Bind(const check::GraphInterface::Stored& stored,
                    const std::vector<NameTable::Entry>* data, RunNames& run) const;
  absl::Status CheckSaves(const JobShape& shape, const RunNames& run) const;
  absl::StatusOr<std::string> Parameters(const v1::RunOptions& options) const;
  absl::Status RefuseData(absl::StatusCode code, VariableId variable, std::string_view problem,
                          std::string_view advice = "") const;

  Engine& engine_;
  const NameTable& data_;
  std::shared_ptr<const Program> program_;
  std::unique_ptr<RunProofs> proofs_;
  check::GraphInterface interface_;
  std::shared_ptr<const GraphOrigin> origin_;
  absl::Status native_code_;
  SessionId session_ = SessionId::kNone;
  std::vector<InitialValue> values_;

  uint64_t task_count_ = 0;
  IdVector<VariableId, uint32_t> first_change_;  // The first task to change it, or the task count.
  uint32_t awaits_end_ = 0;  // The tasks from this number on run after every await.
  std::vector<TaskId> saves_;

  absl::flat_hash_map<std::string, Cached> runs_;
};

}  // namespace weft::api
