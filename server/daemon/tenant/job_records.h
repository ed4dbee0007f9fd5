// What JobRegistry's files share about jobs on disk.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/daemon/store/tenant_store.h"
#include "server/daemon/tenant/event_log.h"
#include "server/daemon/tenant/runnable_graph.h"

namespace weft::api {

// The error of a job that the daemon's end cut off.
absl::Status Interruption();

// Gives the events a page at a time, and then nothing. They must outlive it.
absl::AnyInvocable<std::optional<store::EventPage>()> PagesOf(const EventLog& events);

std::vector<uint64_t> SortedDataIds(const ResolvedRun& run);

// A position on disk leaves out the tasks that the checker adds, so that those may change.
uint32_t StoredNumberOf(const Graph& graph, TaskId task);
std::optional<TaskId> TaskWithStoredNumber(const Graph& graph, uint32_t number);

}  // namespace weft::api
