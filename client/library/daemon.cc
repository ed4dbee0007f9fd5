// What a client asks of its daemon by name or id: status, named data, jobs and tokens.

#include <algorithm>

#include "client/library/job_stream.h"
#include "client/library/messages.h"

namespace weft::inline library {
namespace {

using detail::FromMessage;
using detail::Must;

template <typename Message>
auto FromMessages(const std::vector<Message>& messages) {
  std::vector<decltype(FromMessage(messages[0]))> all;
  all.reserve(messages.size());
  for (const Message& message : messages) all.push_back(FromMessage(message));
  return all;
}

}  // namespace

DaemonStatus Client::Status() const {
  return FromMessage(Must(stream_->session()->connection().GetStatus()));
}

DataInfo Client::Put(const std::string& name, const Value& value, const Meter& meter) const {
  if (name.empty()) detail::Refuse("the data's name is empty\n  give it one");
  v1::DeclareDataRequest create;
  create.set_name(name);
  *create.mutable_layout() = detail::ToMessage(value.layout);
  return FromMessage(Must(stream_->AfterJobs().Upload(create, value.bytes, meter)));
}

Value Client::Get(const std::string& name, const Meter& meter) const {
  return FromMessage(stream_->Read(stream_->IdIfInDoubt(name), [&](client::Connection& daemon) {
    return daemon.Download(client::ByName(name), meter);
  }));
}

DataInfo Client::Save(const std::string& name) const {
  return FromMessage(stream_->Read(stream_->IdIfInDoubt(name), [&](client::Connection& daemon) {
    return daemon.SaveData(client::ByName(name));
  }));
}

DataInfo Client::Restore(const std::string& name) const {
  const v1::DataInfo data = Must(stream_->AfterJobs().RestoreData(client::ByName(name)));
  stream_->NoteOverwritten(data.id());
  return FromMessage(data);
}

DataInfo Client::Inspect(const std::string& name) const {
  return FromMessage(Must(stream_->session()->connection().InspectData(client::ByName(name))));
}

std::vector<DataInfo> Client::ListData() const {
  std::vector<DataInfo> all = FromMessages(Must(stream_->session()->connection().ListData()));
  std::erase_if(all, [](const DataInfo& data) { return data.name.empty(); });
  std::ranges::sort(all, {}, &DataInfo::name);
  return all;
}

JobInfo Client::FindJob(uint64_t id) const {
  return FromMessage(Must(stream_->session()->connection().GetJob(id)));
}

std::vector<JobInfo> Client::ListJobs() const { return ListJobsOf(""); }

std::vector<JobInfo> Client::ListJobsOf(const std::string& tenant, bool only_unfinished) const {
  v1::ListJobsRequest request;
  request.set_tenant(tenant);
  request.set_unfinished(only_unfinished);
  return FromMessages(Must(stream_->AfterJobs().ListJobs(request)));
}

JobInfo Client::Cancel(uint64_t id) const { return CancelJobOf("", id); }

JobInfo Client::CancelJobOf(const std::string& tenant, uint64_t id) const {
  return FromMessage(Must(stream_->AfterJobs().CancelJob(id, tenant)));
}

JobLog Client::LogOf(const std::string& tenant, uint64_t id) const {
  const v1::JobLog log = Must(stream_->session()->connection().GetJobLog(id, tenant));
  return {FromMessage(log.job()), log.printed(), log.cut()};
}

std::vector<UsageRow> Client::Usage(const UsageOptions& options) const {
  v1::ListUsageRequest request;
  request.set_tenant(options.tenant);
  request.set_since(options.since);
  request.set_until(options.until);
  if (options.by_day) request.add_keys(v1::ListUsageRequest::DAY);
  if (options.by_device) request.add_keys(v1::ListUsageRequest::DEVICE);
  if (options.by_job) request.add_keys(v1::ListUsageRequest::JOB);
  const v1::ListUsageResponse usage = Must(stream_->session()->connection().ListUsage(request));
  return FromMessages(std::vector(usage.rows().begin(), usage.rows().end()));
}

void Client::SetDrained(bool drained) const {
  Must(stream_->session()->connection().Drain(/*undo=*/!drained));
}

JobInfo Client::Suspend(uint64_t id) const {
  return FromMessage(Must(stream_->AfterJobs().SuspendJob(id)));
}

// This must not wait for the client's other jobs, since the daemon may accept those only once the
// suspended job has ended.
JobInfo Client::Resume(uint64_t id) const {
  return FromMessage(Must(stream_->session()->connection().ResumeJob(id)));
}

TokenInfo Client::CreateToken(const TokenOptions& options) const {
  v1::CreateTokenRequest request;
  request.set_tenant(options.tenant);
  request.set_note(options.note);
  request.set_lifetime_seconds(options.lifetime.count());
  return FromMessage(Must(stream_->session()->connection().CreateToken(request)));
}

std::vector<TokenInfo> Client::ListTokens(const std::string& tenant) const {
  return FromMessages(Must(stream_->session()->connection().ListTokens(tenant)));
}

void Client::RevokeToken(const std::string& id) const {
  Must(stream_->session()->connection().RevokeToken(id));
}

}  // namespace weft::inline library
