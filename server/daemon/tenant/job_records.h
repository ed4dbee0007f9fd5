// Helpers for jobs on disk, which JobRegistry's source files share.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "server/daemon/store/tenant_store.h"
#include "server/daemon/tenant/event_log.h"
#include "server/daemon/tenant/runnable_graph.h"

namespace weft::api {

// The error of a job that was interrupted by the daemon's exit.
absl::Status Interruption();

// Returns the error with `context` before its message.
absl::Status WithContext(std::string_view context, const absl::Status& error);

// The result yields the events a page at a time, and then nullopt. `events` must outlive it.
std::function<std::optional<store::EventPage>()> PagesOf(const EventLog& events);

std::vector<uint64_t> SortedDataIds(const RunNames& run);

// Convert between a task's id and its number on disk. That number skips the tasks that the checker
// adds, so a later release may add different ones.
uint32_t StoredNumberOf(const Graph& graph, TaskId task);
std::optional<TaskId> TaskWithStoredNumber(const Graph& graph, uint32_t number);

}  // namespace weft::api
