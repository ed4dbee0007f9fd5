#pragma once

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace weft::inline library::detail {

// Writes a message's fields straight to Protobuf's wire format. Building a Task message first would
// take ten times the memory and time.
class Wire {
 public:
  explicit Wire(size_t expected_bytes = 0) { Room(expected_bytes); }

  std::string_view bytes() const { return {buffer_.data(), size_}; }
  void Clear() { size_ = 0; }
  std::string Take() && {
    buffer_.resize(size_);
    return std::move(buffer_);
  }

  // For any integer that isn't zigzagged, and for a bool or an enum.
  void Number(int field, uint64_t value) {
    Varint(Format::MakeTag(field, Format::WIRETYPE_VARINT));
    Varint(value);
  }
  void Numbers(int field, std::span<const int64_t> values) {
    if (values.empty()) return;
    Nest(field, [&] {
      for (const int64_t value : values) Varint(value);
    });
  }
  void Text(int field, std::string_view text) {
    Varint(Format::MakeTag(field, Format::WIRETYPE_LENGTH_DELIMITED));
    Varint(text.size());
    Raw(text);
  }
  void Message(int field, const google::protobuf::MessageLite& message) {
    Text(field, message.SerializeAsString());
  }
  void Raw(std::string_view bytes) { size_ += bytes.copy(Room(bytes.size()), bytes.size()); }

  // What `write` appends is the field's content.
  void Nest(int field, const auto& write) {
    Varint(Format::MakeTag(field, Format::WIRETYPE_LENGTH_DELIMITED));
    Varint(0);  // Most lengths take one byte.
    const size_t start = size_;
    write();
    const size_t length = size_ - start;
    if (length >= 0x80) {
      const size_t more = Coded::VarintSize64(length) - 1;
      Room(more);
      std::memmove(&buffer_[start + more], &buffer_[start], length);
      size_ += more;
    }
    PutVarint(length, &buffer_[start - 1]);
  }
  // An entry of a map from strings to messages.
  void Entry(int field, std::string_view key, const auto& write_value) {
    Nest(field, [&] {
      Text(1, key);
      Nest(2, write_value);
    });
  }

 private:
  using Format = google::protobuf::internal::WireFormatLite;
  using Coded = google::protobuf::io::CodedOutputStream;
  static constexpr size_t kMaxVarintBytes = 10;

  static size_t PutVarint(uint64_t value, char* to) {
    auto* const first = reinterpret_cast<uint8_t*>(to);
    return Coded::WriteVarint64ToArray(value, first) - first;
  }
  [[gnu::always_inline]] void Varint(uint64_t value) {
    size_ += PutVarint(value, Room(kMaxVarintBytes));
  }

  char* Room(size_t bytes) {
    if (buffer_.size() - size_ < bytes) [[unlikely]]
      Grow(bytes);
    return buffer_.data() + size_;
  }
  [[gnu::noinline]] void Grow(size_t bytes) {
    const size_t size = 2 * size_ + bytes;
    buffer_.resize_and_overwrite(size, [&](char*, size_t) { return size; });
  }

  std::string buffer_;
  size_t size_ = 0;  // How much of the buffer is written.
};

}  // namespace weft::inline library::detail
