#include "core/graph/error.h"

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace weft {
namespace {

std::string Payload(const absl::Status& status, std::string_view key) {
  return std::string(status.GetPayload(key).value_or(absl::Cord()));
}

template <typename T>
T NumericPayload(const absl::Status& status, std::string_view key) {
  T value = 0;
  return absl::SimpleAtoi(Payload(status, key), &value) ? value : 0;
}

}  // namespace

absl::Status MakeError(absl::StatusCode code, const ErrorDetails& details, std::string_view problem,
                       std::string_view advice) {
  std::string message;
  if (const Location& at = details.location; !at.file.empty()) {
    message =
        at.line == 0 ? absl::StrCat(at.file, ": ") : absl::StrCat(at.file, ":", at.line, ": ");
  }
  absl::StrAppend(&message, problem, advice.empty() ? "" : "\n  ", advice);
  return WithDetails(absl::Status(code, message), details);
}

absl::Status WithDetails(absl::Status status, const ErrorDetails& details) {
  status.SetPayload("weft/file", absl::Cord(details.location.file));
  status.SetPayload("weft/line", absl::Cord(absl::StrCat(details.location.line)));
  status.SetPayload("weft/task", absl::Cord(details.task));
  status.SetPayload("weft/data", absl::Cord(details.data));
  status.SetPayload("weft/job", absl::Cord(absl::StrCat(details.job)));
  return status;
}

ErrorDetails DetailsOf(const absl::Status& status) {
  return {.location = {Payload(status, "weft/file"), NumericPayload<uint32_t>(status, "weft/line")},
          .task = Payload(status, "weft/task"),
          .data = Payload(status, "weft/data"),
          .job = NumericPayload<uint64_t>(status, "weft/job")};
}

}  // namespace weft
