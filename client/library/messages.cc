#include "client/library/messages.h"

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "client/library/origins.h"

namespace weft::inline library {
namespace detail {
namespace {

// Every field by its own name, unless it is a message that isn't there. Unlike in protobuf's own
// JSON, integers are numbers and the values of enums are in lower case.
std::string JsonMessage(const google::protobuf::Message& message);

// `index` is for a repeated field.
std::string JsonField(const google::protobuf::Message& message,
                      const google::protobuf::FieldDescriptor* field, int index) {
  using Field = google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& from = *message.GetReflection();
#define WEFT_FIELD(Type)                                                \
  (field->is_repeated() ? from.GetRepeated##Type(message, field, index) \
                        : from.Get##Type(message, field))
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT32:
      return absl::StrCat(WEFT_FIELD(Int32));
    case Field::CPPTYPE_INT64:
      return absl::StrCat(WEFT_FIELD(Int64));
    case Field::CPPTYPE_UINT32:
      return absl::StrCat(WEFT_FIELD(UInt32));
    case Field::CPPTYPE_UINT64:
      return absl::StrCat(WEFT_FIELD(UInt64));
    case Field::CPPTYPE_FLOAT:
      return nlohmann::json(WEFT_FIELD(Float)).dump();
    case Field::CPPTYPE_DOUBLE:
      return nlohmann::json(WEFT_FIELD(Double)).dump();
    case Field::CPPTYPE_BOOL:
      return WEFT_FIELD(Bool) ? "true" : "false";
    case Field::CPPTYPE_ENUM:
      return JsonString(absl::AsciiStrToLower(WEFT_FIELD(Enum)->name()));
    case Field::CPPTYPE_STRING:
      return JsonString(WEFT_FIELD(String));
    case Field::CPPTYPE_MESSAGE:
      return JsonMessage(WEFT_FIELD(Message));
  }
#undef WEFT_FIELD
  return "null";
}

std::string JsonMessage(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& from = *message.GetReflection();
  std::vector<std::string> fields;
  for (int number = 0; number < message.GetDescriptor()->field_count(); ++number) {
    const google::protobuf::FieldDescriptor* field = message.GetDescriptor()->field(number);
    if (field->has_presence() && !from.HasField(message, field)) continue;
    std::vector<std::string> values(field->is_repeated() ? from.FieldSize(message, field) : 1);
    for (int index = 0; index < values.size(); ++index) {
      values[index] = JsonField(message, field, index);
    }
    fields.push_back(absl::StrCat(
        JsonString(field->name()), ": ",
        field->is_repeated() ? absl::StrCat("[", absl::StrJoin(values, ", "), "]") : values[0]));
  }
  return absl::StrCat("{", absl::StrJoin(fields, ", "), "}");
}

}  // namespace

v1::Layout ToMessage(const Layout& layout) {
  v1::Layout message = client::MakeLayout(static_cast<v1::DType>(layout.dtype), layout.shape);
  message.mutable_tile()->Assign(layout.tile.begin(), layout.tile.end());
  message.set_struct_name(layout.struct_name);
  message.set_struct_bytes(layout.struct_bytes);
  return message;
}

Layout FromMessage(const v1::Layout& layout) {
  return {.dtype = static_cast<DType>(layout.dtype()),
          .shape = Shape(layout.shape().begin(), layout.shape().end()),
          .tile = Shape(layout.tile().begin(), layout.tile().end()),
          .struct_name = layout.struct_name(),
          .struct_bytes = layout.struct_bytes()};
}

Value FromMessage(client::Array array) {
  return {FromMessage(array.layout), std::move(array.bytes)};
}

Error FromMessage(const v1::Error& error) {
  Error thrown(error.code() == 0 ? Error::Code::kUnknown : static_cast<Error::Code>(error.code()),
               WithOrigins(error.message()));
  thrown.file = error.location().file();
  thrown.line = error.location().line();
  thrown.task = error.task();
  thrown.data = error.data();
  thrown.quota = error.quota();
  return thrown;
}

DaemonStatus FromMessage(const v1::DaemonStatus& status) {
  DaemonStatus report = {.version = status.version(),
                         .sandbox_fault = status.sandbox_fault(),
                         .keeps_state = status.keeps_state(),
                         .draining = status.draining(),
                         .tenant = status.tenant(),
                         .admin = status.admin(),
                         .host_used_bytes = status.host_used_bytes(),
                         .sessions = status.sessions(),
                         .data = status.data(),
                         .graphs = status.graphs(),
                         .queued_jobs = status.queued_jobs(),
                         .running_jobs = status.running_jobs(),
                         .workers_replaced = status.workers_replaced(),
                         .json = JsonMessage(status)};
  for (const v1::DaemonStatus::Device& device : status.devices()) {
    report.devices.push_back({.place = device.place(),
                              .backend = device.backend(),
                              .name = device.name(),
                              .memory_bytes = device.memory_bytes(),
                              .used_bytes = device.used_bytes(),
                              .all_tenants_bytes = device.all_tenants_bytes(),
                              .outside_bytes = device.outside_bytes(),
                              .total_bytes = device.total_bytes(),
                              .fault = device.fault()});
  }
  for (const v1::DaemonStatus::Tenant& tenant : status.tenants()) {
    report.tenants.push_back({.name = tenant.name(),
                              .weight = tenant.weight(),
                              .priority = tenant.priority(),
                              .device_seconds = tenant.device_seconds(),
                              .device_bytes = tenant.device_bytes(),
                              .host_bytes = tenant.host_bytes(),
                              .queued_jobs = tenant.queued_jobs(),
                              .running_jobs = tenant.running_jobs()});
    for (const v1::DaemonStatus::Quota& quota : tenant.quotas()) {
      report.tenants.back().quotas.push_back({quota.name(), quota.limit(), quota.use()});
    }
  }
  return report;
}

DataInfo FromMessage(const v1::DataInfo& data) {
  DataInfo info = {.name = data.name(),
                   .layout = FromMessage(data.layout()),
                   .bytes = data.bytes(),
                   .has_value = data.has_value(),
                   .frozen = data.frozen(),
                   .saved = data.saved(),
                   .has_saved_value = data.has_saved_value()};
  if (data.has_failure()) info.failure = FromMessage(data.failure());
  return info;
}

JobInfo FromMessage(const v1::JobInfo& job) {
  const v1::JobStats& stats = job.stats();
  JobInfo info = {.id = job.id(),
                  .state = static_cast<JobInfo::State>(job.state()),
                  .name = job.name(),
                  .detached = job.detached(),
                  .waits_for = job.waits_for(),
                  .submitted = job.submitted(),
                  .finished = job.finished(),
                  .stats = {stats.tasks(), stats.launches(), stats.bytes_copied(), stats.tuning()},
                  .stats_json = JsonMessage(stats),
                  .json = JsonMessage(job),
                  .tenant = job.tenant()};
  if (info.ended() && job.state() != v1::SUCCEEDED) {
    v1::Error error = job.error();
    if (error.message().empty()) error.set_message(ToText(info.state));
    info.error = FromMessage(error);
  }
  return info;
}

UsageRow FromMessage(const v1::Usage& row) {
  return {.tenant = row.tenant(),
          .day = row.day(),
          .place = row.place(),
          .job_id = row.job_id(),
          .job_name = row.job_name(),
          .jobs = row.jobs(),
          .device_seconds = row.device_seconds(),
          .json = JsonMessage(row)};
}

TokenInfo FromMessage(const v1::Token& token) {
  return {.id = token.id(),
          .tenant = token.tenant(),
          .note = token.note(),
          .created = token.created(),
          .expires = token.expires(),
          .secret = token.secret(),
          .json = JsonMessage(token)};
}

}  // namespace detail

std::string ToText(JobInfo::State state) {
  return absl::AsciiStrToLower(v1::JobState_Name(static_cast<v1::JobState>(state)));
}

}  // namespace weft::inline library
