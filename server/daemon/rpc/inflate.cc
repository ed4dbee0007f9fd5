#include "server/daemon/rpc/inflate.h"

#include <grpc/byte_buffer.h>
#include <zlib.h>

#include <algorithm>
#include <span>
#include <type_traits>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "core/memory/heap_budget.h"

namespace weft::api {
namespace {

// gRPC itself relies on the class being nothing but this pointer.
const auto& Contents(const grpc::ByteBuffer& message) {
  static_assert(std::is_standard_layout_v<grpc::ByteBuffer> &&
                sizeof(grpc::ByteBuffer) == sizeof(void*));
  return (*reinterpret_cast<const grpc_byte_buffer* const*>(&message))->data.raw;
}

absl::Status TooLarge(size_t max_bytes) {
  return absl::ResourceExhaustedError(absl::StrCat("the request has over ", max_bytes, " bytes"));
}

absl::StatusOr<std::string> Inflate(std::span<const grpc_slice> slices, size_t max_bytes) {
  constexpr int kGzipOrDeflate = 32 + MAX_WBITS;
  z_stream stream{};
  if (inflateInit2(&stream, kGzipOrDeflate) != Z_OK) {
    return absl::ResourceExhaustedError("the daemon has no memory to inflate the request");
  }
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string bytes;
  for (int result = Z_OK; result != Z_STREAM_END;) {
    for (; stream.avail_in == 0 && !slices.empty(); slices = slices.subspan(1)) {
      stream.next_in = const_cast<uint8_t*>(GRPC_SLICE_START_PTR(slices.front()));
      stream.avail_in = GRPC_SLICE_LENGTH(slices.front());
    }
    if (stream.avail_out == 0) {
      const size_t size = std::min(2 * bytes.size() + 4096, max_bytes + 1);
      HeapBudget::Check(size);
      bytes.resize_and_overwrite(size, [](char*, size_t all) { return all; });
      stream.next_out = reinterpret_cast<uint8_t*>(bytes.data()) + stream.total_out;
      stream.avail_out = size - stream.total_out;
    }
    result = inflate(&stream, Z_NO_FLUSH);
    if (stream.total_out > max_bytes) return TooLarge(max_bytes);
    if (result != Z_OK && result != Z_STREAM_END) {
      return absl::InvalidArgumentError("the compressed request is damaged");
    }
  }
  bytes.resize(stream.total_out);
  return bytes;
}

}  // namespace

bool IsCompressed(const grpc::ByteBuffer& message) {
  return message.Valid() && Contents(message).compression != GRPC_COMPRESS_NONE;
}

absl::StatusOr<std::string> Flatten(const grpc::ByteBuffer& message, size_t max_bytes) {
  std::string bytes;
  if (!message.Valid()) return bytes;
  const grpc_slice_buffer& buffer = Contents(message).slice_buffer;
  const std::span<const grpc_slice> slices(buffer.slices, buffer.count);
  if (IsCompressed(message)) return Inflate(slices, max_bytes);
  if (buffer.length > max_bytes) return TooLarge(max_bytes);
  HeapBudget::Check(buffer.length);
  bytes.reserve(buffer.length);
  for (const grpc_slice& slice : slices) {
    bytes.append(reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)),
                 GRPC_SLICE_LENGTH(slice));
  }
  return bytes;
}

}  // namespace weft::api
