// How the RPCs of weft.proto travel on a RingChannel. A channel carries one call at a time.
#pragma once

#include <cstdint>

namespace weft::local {

// A frame's kind.
enum CallFrame : uint8_t {
  // From the client. What it sent for a call that has ended is skipped, up to the next kOpen.
  kOpen = 1,  // The method's name.
  kRequest = 2,
  kLastRequest = 3,
  kNoMoreRequests = 4,
  // From the daemon.
  kResponse = 5,
  kStatus = 6,  // Ends the call: an Error, or nothing for success.
};

// The calls for which latency counts, as X(method, response). The rest go by gRPC.
#define WEFT_RING_METHODS(X)          \
  X(DeclareData, DataInfo)            \
  X(Upload, DataInfo)                 \
  X(Download, ValueChunk)             \
  X(FreeData, FreeDataResponse)       \
  X(RegisterGraph, GraphInfo)         \
  X(RemoveGraph, RemoveGraphResponse) \
  X(Run, JobEvents)                   \
  X(Submit, JobEvents)                \
  X(Signal, SignalResponse)

}  // namespace weft::local
