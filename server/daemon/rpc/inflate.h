// gRPC would inflate a compressed message whole, whatever its size, so the daemon does that itself.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"

namespace weft::api {

bool IsCompressed(const grpc::ByteBuffer& message);

// The message's bytes in one piece, inflated if need be, and no more than `max_bytes` of them. It
// keeps to the thread's HeapBudget.
absl::StatusOr<std::string> Flatten(const grpc::ByteBuffer& message, size_t max_bytes);

}  // namespace weft::api
