// From a request's bytes to its message, whatever the transport.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "server/daemon/machine/meter.h"

namespace weft::api {

// Runs `parse`, which is given the room that is left on the meter, and returns a charge for what it
// made. `bytes` are the request's, if they are known.
absl::StatusOr<Charge> ParseMetered(Meter& memory, std::optional<size_t> bytes,
                                    absl::FunctionRef<absl::Status(uint64_t room)> parse);

// Fills an empty request. Two bytes can parse to a hundred, so a large request is measured first,
// and refused unparsed if it is past a limit, or past the thread's HeapBudget.
absl::Status ParseRequest(std::string_view wire, google::protobuf::Message& request,
                          uint64_t room = UINT64_MAX);

// Whether protobuf's own parser may stand in for ParseRequest, as long as it succeeds.
bool ParsesPlainly(const google::protobuf::Message& request, size_t bytes, uint64_t room);

}  // namespace weft::api
