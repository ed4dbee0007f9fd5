// Decompresses requests, because gRPC would do so with no limit on the result's size.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"

namespace weft::api {

bool IsCompressed(const grpc::ByteBuffer& message);

// Returns the message's bytes in one string, decompressed if need be. It fails if there are more
// than `max_bytes`, and obeys the thread's HeapBudget.
absl::StatusOr<std::string> Flatten(const grpc::ByteBuffer& message, size_t max_bytes);

}  // namespace weft::api
