#pragma once

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <cstdint>
#include <string_view>

namespace weft::check {

// Steps through the fields of a serialised message.
class Fields {
 public:
  explicit Fields(std::string_view wire) : next_(wire.begin()), end_(wire.end()) {}

  // False at the end, or at a malformed field.
  bool Next() {
    begin_ = next_;
    if (begin_ == end_) return false;
    // Most of a task is short messages and strings, whose tag and length are a byte each.
    tag_ = static_cast<uint8_t>(begin_[0]);
    if (end_ - begin_ < 2 || ((begin_[0] | begin_[1]) & 0x80) != 0 || !IsDelimited())
      return NextOfAnyForm();
    content_ = begin_ + 2;
    if (begin_[1] > end_ - content_) return false;
    next_ = content_ + begin_[1];
    return true;
  }
  bool Ended() const { return begin_ == end_; }

  // Returns whether the current field is a message or a string with this number.
  bool Is(int number) const {
    return tag_ == Format::MakeTag(number, Format::WIRETYPE_LENGTH_DELIMITED);
  }
  std::string_view whole() const { return {begin_, next_}; }
  std::string_view content() const { return {content_, next_}; }

 private:
  using Format = google::protobuf::internal::WireFormatLite;

  bool IsDelimited() const {
    return Format::GetTagWireType(tag_) == Format::WIRETYPE_LENGTH_DELIMITED;
  }

  bool NextOfAnyForm() {
    google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(begin_),
                                                 static_cast<int>(end_ - begin_));
    tag_ = input.ReadTagNoLastTag();
    int length = 0;
    const bool sound = IsDelimited() ? input.ReadVarintSizeAsInt(&length) && input.Skip(length)
                                     : tag_ != 0 && Format::SkipField(&input, tag_);
    if (!sound) return false;
    next_ = begin_ + input.CurrentPosition();
    content_ = next_ - length;
    return true;
  }

  const char* begin_ = nullptr;  // The start of the current field.
  const char* content_ = nullptr;
  const char* next_;  // The end of the current field.
  const char* const end_;
  uint32_t tag_ = 0;
};

}  // namespace weft::check
