#include "client/transport/job_result.h"

#include <utility>

#include "client/transport/error.h"

namespace weft::client {

void AppendChunk(const v1::ValueChunk& chunk, Array& value) {
  if (chunk.offset() == 0) {
    value.layout = chunk.layout();
    value.bytes.reserve(TotalBytes(value.layout).value_or(0));
  }
  value.bytes.append(chunk.data());
}

std::optional<Array> JobGatherer::Join(const v1::ValueChunk& chunk) {
  AppendChunk(chunk, unfinished_[chunk.name()]);
  if (!chunk.last()) return std::nullopt;
  return std::move(unfinished_.extract(chunk.name()).mapped());
}

bool JobGatherer::Add(const v1::JobEvent& event) {
  result_.id = event.job_id();
  result_.tag = event.tag();
  if (event.has_accepted()) {
    result_.state = v1::QUEUED;
  } else if (event.has_emit()) {
    const v1::ValueChunk& chunk = event.emit();
    if (auto value = Join(chunk)) result_.emits.push_back({chunk.name(), *std::move(value)});
  } else if (event.has_output()) {
    const v1::ValueChunk& chunk = event.output();
    if (auto value = Join(chunk)) result_.outputs[chunk.name()] = *std::move(value);
  } else if (event.has_printed()) {
    result_.printed += event.printed();
  } else if (event.has_trace()) {
    result_.trace.MergeFrom(event.trace());
  } else if (event.has_finished()) {
    result_.state = event.finished().state();
    result_.stats = event.finished().stats();
    if (result_.state != v1::SUCCEEDED) result_.status = ToStatus(event.finished().error());
  }
  return event.has_finished();
}

}  // namespace weft::client
