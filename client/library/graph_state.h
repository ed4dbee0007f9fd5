// Declares the state behind a Graph, its Paths and its Tasks.
#pragma once

#include <deque>
#include <memory>
#include <memory_resource>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "client/library/internals.h"
#include "client/library/unreported_failures.h"
#include "client/library/wire.h"

namespace weft::inline library::detail {

struct PathState {
  std::string name;
  std::string place;
  std::vector<size_t> ends;  // The path's next task comes after these tasks.
};

// A graph that is registered with the daemon, until this is destroyed.
struct Registration {
  ~Registration();

  std::shared_ptr<JobStream> stream;
  uint64_t id = 0;
  std::shared_ptr<const std::vector<DataUse>> uses;
};

// The tasks inside a loop or a branch.
struct InnerTasks {
  int kind = 0;   // The field number in Task of the loop or the branch.
  int field = 0;  // The field number of this list in that message.
  std::vector<size_t> tasks;
};

// What a task may gain after it has been added.
struct Heading {
  std::string name;
  std::optional<std::string> place;
  std::vector<size_t> after;
  bool is_awaited = false;  // A task that another waits for needs a name.
  std::vector<std::unique_ptr<InnerTasks>> lists;
};

struct ListedTask {
  std::string_view bytes;  // The serialized work and location.
  std::shared_ptr<const PathState> path;
};

struct GraphState {
  // These three make the next run register the graph anew. They take no lock, since they run for
  // each task, and no other thread may use a graph while the graph changes.
  v1::Graph& Change() ABSL_NO_THREAD_SAFETY_ANALYSIS;
  Heading& ChangeHeading(size_t task);
  void AddEdge(size_t later, size_t earlier);

  // Declares the data, unless the graph has it.
  void Use(const std::shared_ptr<const DataState>& data);
  // Returns the bytes of the Graph message.
  std::string Serialize() const;
  // Returns the graph's data, and the stored data of its children.
  std::vector<DataUse> Uses() const;
  const Registration& Register();

  std::shared_ptr<JobStream> stream;
  v1::Graph declarations;
  // Growing these moves nothing, as touching fresh pages costs more than listing tasks does.
  std::pmr::monotonic_buffer_resource task_memory;
  std::deque<ListedTask> tasks;                   // Nested ones too.
  absl::node_hash_map<size_t, Heading> headings;  // Most tasks have none.
  size_t task_bytes = 0;
  Wire draft;  // The task that is being added.
  std::vector<size_t> top_level;
  std::vector<size_t>* open_list = &top_level;
  absl::flat_hash_map<std::string, std::shared_ptr<const DataState>> data;
  std::vector<std::shared_ptr<const DataState>> data_of_children;
  absl::flat_hash_set<std::string> changed;  // The names of the data that tasks may change.
  absl::flat_hash_set<std::string> bodies;   // Those whose names `changed` has.
  std::vector<DataUse> uses_of_children;
  size_t paths = 0;

  // Several threads may run a graph at once.
  absl::Mutex mutex;
  std::unique_ptr<Registration> registration ABSL_GUARDED_BY(mutex);  // Null after each change.
};

}  // namespace weft::inline library::detail
