#include "server/daemon/tenant/errors.h"

#include <utf8_validity.h>

#include <string_view>

#include "core/graph/error.h"
#include "server/daemon/config/policy.h"

namespace weft::api {
namespace {

// Truncates the text and makes it valid UTF-8, without which a client can't parse the response.
std::string Fit(std::string_view text, size_t max_bytes) {
  const bool cut = text.size() > max_bytes;
  std::string fitted(text.substr(0, max_bytes));
  for (size_t at = 0; at < fitted.size();) {
    at += utf8_range::SpanStructurallyValid(std::string_view(fitted).substr(at));
    if (at < fitted.size()) fitted[at++] = '?';
  }
  return cut ? fitted + "..." : fitted;
}

void Describe(const absl::Status& status, size_t message_bytes, size_t name_bytes,
              v1::Error& error) {
  const ErrorDetails details = DetailsOf(status);
  error.set_code(status.raw_code());
  error.set_message(Fit(status.message(), message_bytes));
  if (details.location != Location{}) {
    error.mutable_location()->set_file(Fit(details.location.file, name_bytes));
    error.mutable_location()->set_line(details.location.line);
  }
  error.set_task(Fit(details.task, name_bytes));
  error.set_data(Fit(details.data, name_bytes));
  error.set_job_id(details.job);
  if (const std::optional<QuotaUse> quota = QuotaOf(status)) {
    error.set_quota(quota->quota);
    error.set_limit(quota->limit);
    error.set_use(quota->use);
  }
}

}  // namespace

void FromStatus(const absl::Status& status, v1::Error& error) {
  Describe(status, 64 << 10, 4 << 10, error);
}

Trailers ToTrailers(const absl::Status& status) {
  // The message travels percent-encoded, at up to 3 bytes for each, and the details, which hold
  // it again, in base64: 3 x 600 + 4/3 x (600 + 3,000 + 3 x 256) is about 7,600.
  v1::Error error;
  Describe(status, 3000, 256, error);
  v1::StatusDetails details;
  details.set_code(error.code());
  details.set_message(Fit(status.message(), 600));
  details.add_details()->PackFrom(error);
  return {details.message(), details.SerializeAsString()};
}

}  // namespace weft::api
