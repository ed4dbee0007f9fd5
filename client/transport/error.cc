#include "client/transport/error.h"

#include <string>
#include <string_view>

#include "absl/strings/cord.h"

namespace weft::client {
namespace {

constexpr std::string_view kPayload = "type.googleapis.com/weft.v1.Error";

}  // namespace

absl::Status ToStatus(const v1::Error& error) {
  const auto code =
      error.code() == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(error.code());
  absl::Status status(code, error.message());
  status.SetPayload(kPayload, absl::Cord(error.SerializeAsString()));
  return status;
}

v1::Error ErrorOf(const absl::Status& status) {
  v1::Error error;
  const auto payload = status.GetPayload(kPayload);
  if (payload && error.ParseFromString(std::string(*payload))) return error;
  error.set_code(status.raw_code());
  error.set_message(status.message());
  return error;
}

}  // namespace weft::client
