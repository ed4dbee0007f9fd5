// Defines Codec for aggregates of numbers, enums, strings and standard containers. It is slow to
// compile, so only the file that instantiates a Codec includes it.
#pragma once

#include <boost/pfr/core.hpp>
#include <cereal/cereal.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <type_traits>

#include "absl/container/inlined_vector.h"
#include "server/protocol/codec.h"

namespace weft::archive {

class Writer : public cereal::OutputArchive<Writer, cereal::AllowEmptyClassElision> {
 public:
  explicit Writer(std::string& bytes) : OutputArchive(this), bytes_(bytes) {}
  void Put(const void* data, size_t size) { bytes_.append(static_cast<const char*>(data), size); }

 private:
  std::string& bytes_;
};

class Reader : public cereal::InputArchive<Reader, cereal::AllowEmptyClassElision> {
 public:
  explicit Reader(std::string_view bytes) : InputArchive(this), rest_(bytes) {}
  size_t left() const { return rest_.size(); }
  void Take(void* data, size_t size) {
    if (size > left()) throw cereal::Exception("it ends early");
    rest_.remove_prefix(rest_.copy(static_cast<char*>(data), size));
  }

 private:
  std::string_view rest_;
};

template <typename T>
concept Arithmetic = std::is_arithmetic_v<T>;
template <typename T>
concept Either = std::is_same_v<T, Writer> || std::is_same_v<T, Reader>;
template <typename T>
concept Record =
    std::is_class_v<T> && std::is_aggregate_v<T> && !requires { std::tuple_size<T>::value; };

template <Arithmetic T>
void save(Writer& writer, const T& value) {
  writer.Put(&value, sizeof value);
}
template <Arithmetic T>
void load(Reader& reader, T& value) {
  std::conditional_t<std::is_same_v<T, bool>, uint8_t, T> raw;
  reader.Take(&raw, sizeof raw);
  value = raw;
}

template <typename T>
void save(Writer& writer, const cereal::BinaryData<T>& binary) {
  writer.Put(binary.data, binary.size);
}
template <typename T>
void load(Reader& reader, cereal::BinaryData<T>& binary) {
  reader.Take(binary.data, binary.size);
}

template <typename T>
void save(Writer& writer, const cereal::SizeTag<T>& tag) {
  writer(tag.size);
}
// An element takes at least a byte, which bounds what a length can make us allocate.
template <typename T>
void load(Reader& reader, cereal::SizeTag<T>& tag) {
  reader(tag.size);
  if (tag.size > reader.left()) throw cereal::Exception("a length reaches past its end");
}

// The elements are copied as raw bytes, so any bytes must make a valid T, and T can't have padding.
template <typename T, size_t kInline>
void save(Writer& writer, const absl::InlinedVector<T, kInline>& list) {
  static_assert(std::has_unique_object_representations_v<T>);
  writer(cereal::make_size_tag(static_cast<cereal::size_type>(list.size())));
  writer.Put(list.data(), list.size() * sizeof(T));
}
template <typename T, size_t kInline>
void load(Reader& reader, absl::InlinedVector<T, kInline>& list) {
  cereal::size_type size = 0;
  reader(cereal::make_size_tag(size));
  list.resize(size);
  reader.Take(list.data(), list.size() * sizeof(T));
}

template <Either Archive, typename T>
void serialize(Archive& archive, cereal::NameValuePair<T>& named) {
  archive(named.value);
}

template <Either Archive, Record T>
void serialize(Archive& archive, T& record) {
  boost::pfr::for_each_field(record, [&](auto& field) { archive(field); });
}

}  // namespace weft::archive

CEREAL_SETUP_ARCHIVE_TRAITS(weft::archive::Reader, weft::archive::Writer)

namespace weft {

template <typename T>
void Codec<T>::Append(const T& value, std::string& bytes) {
  archive::Writer writer(bytes);
  writer(value);
}

template <typename T>
absl::StatusOr<T> Codec<T>::Parse(std::string_view bytes) {
  T value;
  archive::Reader reader(bytes);
  try {
    reader(value);
  } catch (const cereal::Exception& error) {
    return absl::DataLossError(std::string("a malformed message: ") + error.what());
  }
  if (reader.left() != 0) return absl::DataLossError("a malformed message: bytes follow its end");
  return value;
}

}  // namespace weft
