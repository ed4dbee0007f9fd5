#include "server/daemon/tenant/event_log.h"

#include <algorithm>

#include "server/daemon/check/values.h"
#include "server/daemon/tenant/errors.h"
#include "server/daemon/tenant/response_limits.h"

namespace weft::api {
namespace {

void ReadChunk(const Event::Emit& emit, uint64_t offset, v1::ValueChunk& chunk) {
  const Graph& graph = emit.program->graph;
  const auto& task = std::get<EmitTask>(graph.tasks[emit.task].work);
  const Layout& whole = graph.variables[task.value.variable].layout;
  chunk.set_name(task.name);
  if (task.value.box.extents == whole.shape) {
    check::FromLayout(whole, *chunk.mutable_layout());
  } else {
    check::FromLayout({.type = whole.type, .shape = task.value.box.extents},
                      *chunk.mutable_layout());
  }
  chunk.set_offset(offset);
  chunk.set_data(std::string_view(emit.bytes).substr(offset, kChunkBytes));
  chunk.set_last(offset + chunk.data().size() == emit.bytes.size());
}

}  // namespace

void FromSubmission(uint64_t job, const Outcome& outcome, v1::JobInfo& info) {
  info.set_id(job);
  if (!outcome.name.empty()) info.set_name(outcome.name);
  info.set_detached(outcome.detached);
  info.set_submitted(absl::ToDoubleSeconds(outcome.submitted - absl::UnixEpoch()));
}

void FromOutcome(uint64_t job, const Outcome& outcome, v1::JobInfo& info) {
  FromSubmission(job, outcome, info);
  info.set_finished(absl::ToDoubleSeconds(outcome.finished - absl::UnixEpoch()));
  info.set_state(static_cast<v1::JobState>(outcome.state));
  if (!outcome.error.ok()) FromStatus(outcome.error, *info.mutable_error());
  FromStats(outcome.stats, *info.mutable_stats());
  info.mutable_stats()->set_kernels_compiled(outcome.kernels_compiled);
}

void FromStats(const JobStats& stats, v1::JobStats& message) {
  message.set_tasks(stats.tasks);
  message.set_launches(stats.launches);
  message.set_bytes_copied(stats.bytes_copied);
  message.set_segments(stats.segments);
  message.set_plans_built(stats.plans_built);
  message.set_graphs_built(stats.graphs_built);
  message.set_nodes_updated(stats.nodes_updated);
  message.set_updates_refused(stats.updates_refused);
  message.set_specialised_kernels(stats.specialised_kernels);
  message.set_tuning(stats.tuning);
  message.set_pauses(stats.pauses);
}

JobStats ToStats(const v1::JobStats& message) {
  return {message.tasks(),         message.launches(),
          message.bytes_copied(),  message.segments(),
          message.plans_built(),   message.graphs_built(),
          message.nodes_updated(), message.updates_refused(),
          message.pauses(),        message.specialised_kernels(),
          message.tuning()};
}

void ReadChunk(const HostArray& value, uint64_t offset, v1::ValueChunk& chunk) {
  const uint64_t left = value.layout().bytes() - offset;
  check::FromLayout(value.layout(), *chunk.mutable_layout());
  chunk.set_offset(offset);
  chunk.set_last(left <= kChunkBytes);
  const size_t length = std::min<uint64_t>(left, kChunkBytes);
  chunk.mutable_data()->resize_and_overwrite(length, [&](char* data, size_t) {
    value.Read(offset, {data, length});
    return length;
  });
}

uint64_t Event::MessageCount() const {
  uint64_t bytes = 0;
  if (const auto* emit = std::get_if<Emit>(&what)) bytes = emit->bytes.size();
  if (const auto* output = std::get_if<Output>(&what)) bytes = output->value.layout().bytes();
  return std::max<uint64_t>(1, (bytes + kChunkBytes - 1) / kChunkBytes);
}

EventLog::Cursor EventLog::After(uint64_t sequence) const {
  const auto found = std::ranges::partition_point(events_, [&](const Event& event) {
    return event.sequence + event.MessageCount() - 1 <= sequence;
  });
  Cursor cursor{begin_ + (found - events_.begin())};
  if (found != events_.end() && found->sequence <= sequence) {
    cursor.offset = (sequence + 1 - found->sequence) * kChunkBytes;
  }
  return cursor;
}

void EventLog::Pop() {
  events_.pop_front();
  ++begin_;
}

v1::JobEvents EventLog::Pack(Cursor& cursor, uint64_t until) const {
  constexpr size_t kFramingBytes = 8;
  v1::JobEvents packed;
  for (size_t bytes = 0; cursor.event < until && bytes < kFullResponseBytes;) {
    const Event& event = (*this)[cursor.event];
    v1::JobEvent& message = *packed.add_events();
    message.set_job_id(Number(event.job));
    message.set_tag(event.tag);
    if (event.sequence != 0) message.set_sequence(event.sequence + cursor.offset / kChunkBytes);
    v1::ValueChunk* chunk = nullptr;
    std::visit(
        Overloaded{[&](const Event::Accepted&) { message.mutable_accepted(); },
                   [&](const Event::Emit& emit) {
                     chunk = message.mutable_emit();
                     ReadChunk(emit, cursor.offset, *chunk);
                   },
                   [&](const Event::Output& output) {
                     chunk = message.mutable_output();
                     chunk->set_name(output.name);
                     ReadChunk(output.value, cursor.offset, *chunk);
                   },
                   [&](const Event::Printed& printed) { message.set_printed(printed.text); },
                   [&](const Event::Traced& traced) { *message.mutable_trace() = traced.trace; },
                   [&](const Event::Stored& stored) { message = stored.message; },
                   [&](const Event::Finished& finished) {
                     FromOutcome(Number(event.job), finished.outcome, *message.mutable_finished());
                   }},
        event.what);
    if (chunk != nullptr && !chunk->last()) {
      cursor.offset += chunk->data().size();
    } else {
      cursor = {cursor.event + 1, 0};
    }
    bytes += message.ByteSizeLong() + kFramingBytes;
  }
  return packed;
}

}  // namespace weft::api
