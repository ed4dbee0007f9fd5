#include "server/daemon/rpc/requests.h"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/graph/error.h"
#include "server/daemon/check/check.h"
#include "server/daemon/check/packed_tasks.h"

namespace weft::api {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::DynamicCastMessage;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::MessageFactory;
using google::protobuf::internal::WireFormatLite;

// A part is a message within the request, or an entry of one of its lists.
constexpr uint64_t kMaxParts = 1 << 27;
constexpr uint64_t kMaxPartsOfAMessage = 1 << 24;
constexpr int kMaxDepth = 100;  // Protobuf's own.
// A request of up to this many bytes is too small to exceed any of the limits on counts.
constexpr size_t kLargestUnmeasured = std::min(2 * check::kMaxGraphItems, kMaxPartsOfAMessage);

// A request this small is always taken, so that a tenant at its limit can still free something.
constexpr size_t kLargestAssuredBytes = 512;
// About what a parsed string takes beside its text, or an entry of a list or a map.
constexpr uint64_t kParsedBytesOfAField = 64;

// Whether measuring can be skipped, because even at worst parsing leaves most of the room.
bool FitsAtWorst(size_t bytes, uint64_t room) {
  return bytes <= kLargestAssuredBytes || bytes * check::kMostParsedBytesOfAByte <= room / 4;
}

absl::Status Malformed() {
  return MakeError(absl::StatusCode::kInvalidArgument, {}, "the call has a malformed request",
                   "make it with a protobuf library, and keep its strings to UTF-8");
}

absl::Status TooDeep() {
  return MakeError(absl::StatusCode::kInvalidArgument, {},
                   absl::StrCat("the request nests messages over ", kMaxDepth, " deep"),
                   "a loop or a branch takes 2 and a child graph 3; flatten some of them");
}

absl::Status TooMany(uint64_t limit, std::string_view what) {
  return MakeError(absl::StatusCode::kResourceExhausted, {},
                   absl::StrCat("the request has over ", limit, " ", what),
                   "use repeat for what repeats, or split it into several jobs");
}

// Caches what Measurer needs from a message's descriptor, which is slow to query.
struct Type {
  struct Field {
    const Type* inner = nullptr;
    bool is_part = true;  // An unknown field is a part.
    bool packable = false;
  };

  std::string_view name;
  size_t bytes = 0;  // The size of an empty message.
  bool is_item = false;
  bool is_launch = false;     // Launches make up most of a long graph, and hold no items.
  std::vector<Field> fields;  // By number.
};

bool TakeVarint(std::string_view& wire, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 70 && !wire.empty(); shift += 7) {
    const uint8_t byte = wire.front();
    wire.remove_prefix(1);
    value |= uint64_t{byte & 127u} << shift;
    if (byte < 128) return true;
  }
  return false;
}

// Takes a field's varint, if it has one, and gives the length of the rest of its value.
bool TakeLength(std::string_view& wire, WireFormatLite::WireType type, uint64_t& length) {
  switch (type) {
    case WireFormatLite::WIRETYPE_LENGTH_DELIMITED:
      return TakeVarint(wire, length);
    case WireFormatLite::WIRETYPE_VARINT: {
      uint64_t ignored = length = 0;
      return TakeVarint(wire, ignored);
    }
    case WireFormatLite::WIRETYPE_FIXED32:
    case WireFormatLite::WIRETYPE_FIXED64:
      length = type == WireFormatLite::WIRETYPE_FIXED32 ? 4 : 8;
      return true;
    default:
      return false;  // proto3 has no groups.
  }
}

// Counts what parsing would allocate, using memory that doesn't grow with the request. It reads the
// wire format itself, because CodedInputStream would take as long as checking the graph does.
class Measurer {
 public:
  // With `skips_launches`, it doesn't look inside launches that are too short to exceed a limit.
  explicit Measurer(bool skips_launches) : skips_launches_(skips_launches) {}

  // Estimates the size of the parsed message, not counting skipped launches.
  absl::StatusOr<uint64_t> Measure(std::string_view wire, const Descriptor& type) && {
    if (!Visit(wire, Learn(type), 0)) return std::move(refusal_);
    return parsed_bytes_;
  }

 private:
  const Type& Learn(const Descriptor& descriptor) {
    const auto [found, is_new] = types_.try_emplace(&descriptor);
    Type& type = found->second;
    if (!is_new) return type;
    type.name = descriptor.name();
    if (!descriptor.options().map_entry()) {
      type.bytes = MessageFactory::generated_factory()->GetPrototype(&descriptor)->SpaceUsedLong();
    }
    type.is_item =
        std::ranges::contains(std::array{v1::Task::descriptor(), v1::Data::descriptor(),
                                         v1::Parameter::descriptor(), v1::Operator::descriptor()},
                              &descriptor);
    type.is_launch =
        &descriptor == v1::Kernel::descriptor() || &descriptor == v1::ForEach::descriptor();
    for (int index = 0; index < descriptor.field_count(); ++index) {
      const FieldDescriptor& field = *descriptor.field(index);
      const Type* inner = field.message_type() ? &Learn(*field.message_type()) : nullptr;
      type.fields.resize(std::max<size_t>(type.fields.size(), field.number() + 1));
      type.fields[field.number()] = {inner, inner || field.is_repeated(), field.is_packable()};
    }
    return type;
  }

  bool Refuse(absl::Status why) {
    refusal_ = std::move(why);
    return false;
  }

  bool Visit(std::string_view wire, const Type& type, int depth) {
    if (depth > kMaxDepth) return Refuse(TooDeep());
    if (skips_launches_ && type.is_launch && wire.size() <= kMaxPartsOfAMessage) return true;
    if (type.is_item && ++items_ > check::kMaxGraphItems) {
      return Refuse(TooMany(check::kMaxGraphItems, "tasks and declarations"));
    }
    for (uint64_t own_parts = 0, tag = 0, length = 0; !wire.empty(); wire.remove_prefix(length)) {
      if (!TakeVarint(wire, tag)) return Refuse(Malformed());
      const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
      if (!TakeLength(wire, wire_type, length) || length > wire.size()) return Refuse(Malformed());
      const size_t number = WireFormatLite::GetTagFieldNumber(tag);
      Type::Field field = number < type.fields.size() ? type.fields[number] : Type::Field();
      if (number == FieldDescriptor::kMaxNumber) field.inner = &type;  // See packed_tasks.h.

      const bool delimited = wire_type == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
      if (delimited && field.inner && !Visit(wire.substr(0, length), *field.inner, depth + 1)) {
        return false;
      }
      const uint64_t parts = delimited && field.packable ? length : field.is_part;
      if (delimited && field.packable) {
        parsed_bytes_ += length * sizeof(uint64_t);
      } else if (delimited || field.is_part) {
        parsed_bytes_ += kParsedBytesOfAField + (field.inner ? field.inner->bytes : length);
      }
      if ((own_parts += parts) > kMaxPartsOfAMessage) {
        return Refuse(TooMany(kMaxPartsOfAMessage, absl::StrCat("entries in one ", type.name)));
      }
      if ((parts_ += parts) > kMaxParts) {
        return Refuse(TooMany(kMaxParts, "messages and entries of lists"));
      }
    }
    return true;
  }

  const bool skips_launches_;
  absl::node_hash_map<const Descriptor*, Type> types_;
  uint64_t items_ = 0;
  uint64_t parts_ = 0;
  uint64_t parsed_bytes_ = 0;
  absl::Status refusal_;
};

absl::StatusOr<uint64_t> Measure(std::string_view wire, const Message& request,
                                 bool skips_launches) {
  return Measurer(skips_launches).Measure(wire, *request.GetDescriptor());
}

bool Parse(std::string_view wire, Message& request, uint64_t room) {
  const auto merge = [room](std::string_view part, Message& message) {
    if (!FitsAtWorst(part.size(), room)) {
      const absl::StatusOr<uint64_t> bytes = Measure(part, message, /*skips_launches=*/false);
      if (!bytes.ok()) return false;
      HeapBudget::Check(*bytes);
    }
    return message.MergeFromString(part);
  };
  if (auto* registration = DynamicCastMessage<v1::RegisterGraphRequest>(&request)) {
    return check::ParsePacking(wire, *registration, merge);
  }
  if (auto* submission = DynamicCastMessage<v1::SubmitRequest>(&request)) {
    return check::ParsePacking(wire, *submission, merge);
  }
  return merge(wire, request);
}

}  // namespace

absl::StatusOr<Charge> ParseMetered(Meter& memory, std::optional<size_t> bytes,
                                    absl::FunctionRef<absl::Status(uint64_t)> parse) {
  Charge charge;
  if (bytes && *bytes <= kLargestAssuredBytes) {
    WEFT_RETURN_IF_ERROR(parse(0));
    return charge;
  }
  WEFT_RETURN_IF_ERROR(
      Metered(memory, "the request", [&] { return parse(memory.room()); }, &charge));
  // A sanitizer's allocator reports nothing.
  charge.Set(std::max<uint64_t>(charge.amount(), bytes.value_or(0)));
  return charge;
}

absl::Status ParseRequest(std::string_view wire, Message& request, uint64_t room) {
  if (wire.size() > kLargestUnmeasured) {
    // Each part takes a byte at least.
    WEFT_RETURN_IF_ERROR(
        Measure(wire, request, /*skips_launches=*/wire.size() <= kMaxParts).status());
  }
  if (Parse(wire, request, room)) return absl::OkStatus();
  // Measuring may give a better error.
  WEFT_RETURN_IF_ERROR(Measure(wire, request, /*skips_launches=*/false).status());
  return Malformed();
}

bool ParsesPlainly(const Message& request, size_t bytes, uint64_t room) {
  return bytes <= kLargestUnmeasured && FitsAtWorst(bytes, room) &&
         DynamicCastMessage<v1::RegisterGraphRequest>(&request) == nullptr &&
         DynamicCastMessage<v1::SubmitRequest>(&request) == nullptr;
}

}  // namespace weft::api
