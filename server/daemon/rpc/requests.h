// Parses requests within limits on memory, for any transport.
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

// Runs `parse`, passing it the room left on the meter, and returns a charge for the memory that it
// allocated. `bytes` is the request's size, if known.
absl::StatusOr<Charge> ParseMetered(Meter& memory, std::optional<size_t> bytes,
                                    absl::FunctionRef<absl::Status(uint64_t room)> parse);

// Parses `wire` into an empty `request`. Two bytes can parse to a hundred, so a large request is
// measured first, and is refused unparsed if it exceeds a limit or the thread's HeapBudget.
absl::Status ParseRequest(std::string_view wire, google::protobuf::Message& request,
                          uint64_t room = UINT64_MAX);

// Whether protobuf's own parser may be tried first. If it fails, ParseRequest gives the error.
bool ParsesPlainly(const google::protobuf::Message& request, size_t bytes, uint64_t room);

}  // namespace weft::api
