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
  switch (event.kind_case()) {
    case v1::JobEvent::kAccepted:
      result_.state = v1::QUEUED;
      return false;
    case v1::JobEvent::kEmit:
      if (auto value = Join(event.emit())) {
        result_.emits.push_back({event.emit().name(), *std::move(value)});
      }
      return false;
    case v1::JobEvent::kOutput:
      if (auto value = Join(event.output())) {
        result_.outputs[event.output().name()] = *std::move(value);
      }
      return false;
    case v1::JobEvent::kPrinted:
      result_.printed += event.printed();
      return false;
    case v1::JobEvent::kTrace:
      result_.trace.MergeFrom(event.trace());
      return false;
    case v1::JobEvent::kFinished:
      result_.state = event.finished().state();
      result_.stats = event.finished().stats();
      if (result_.state != v1::SUCCEEDED) result_.status = ToStatus(event.finished().error());
      return true;
    default:
      return false;
  }
}

}  // namespace weft::client
