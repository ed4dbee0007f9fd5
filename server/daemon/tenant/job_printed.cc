// The part of JobRegistry that keeps what jobs have printed, for `weft logs`.
#include "server/daemon/tenant/job_registry.h"

namespace weft::api {
namespace {

// A kept job has all its text among its events. Of other jobs, the last few keep the end of theirs.
constexpr size_t kMaxPrinters = 64;
constexpr size_t kMaxTailBytes = 64 << 10;

absl::Status ReadPrinted(store::TenantStore& store, uint64_t job, std::string& text) {
  for (uint64_t after = 0;;) {
    WEFT_ASSIGN_OR_RETURN(const std::optional<store::EventPage> page, store.PageAfter(job, after));
    if (!page) return absl::OkStatus();
    v1::JobEvents events;
    if (!events.ParseFromString(page->events))
      return absl::DataLossError("the job's stored events are damaged");
    for (const v1::JobEvent& event : events.events()) text += event.printed();
    after = page->last_sequence;
  }
}

std::string PrintedIn(const EventLog& events) {
  std::string text;
  for (uint64_t number = events.begin(); number < events.end(); ++number) {
    const auto& what = events[number].what;
    if (const auto* printed = std::get_if<Event::Printed>(&what)) text += printed->text;
    if (const auto* stored = std::get_if<Event::Stored>(&what)) text += stored->message.printed();
  }
  return text;
}

}  // namespace

void JobRegistry::KeepPrinted(JobEntry& job, std::string_view text) {
  job.printed_bytes += text.size();
  if (job.kept) return;
  if (job.printed.empty()) printers_.push_back(job.id);
  if (job.printed.size() + text.size() <= 2 * kMaxTailBytes) {
    job.printed += text;
  } else {
    const std::string all = absl::StrCat(job.printed, text);
    job.printed = all.substr(all.size() - kMaxTailBytes);
  }
  if (printers_.size() <= kMaxPrinters) return;
  if (const auto oldest = jobs_.find(Number(printers_.front())); oldest != jobs_.end())
    std::string().swap(oldest->second->printed);
  printers_.pop_front();
}

void JobRegistry::ReadLog(uint64_t id, std::shared_ptr<Responder<v1::JobLog>> call) const {
  const absl::StatusOr<std::shared_ptr<JobEntry>> found = Find(id);
  if (!found.ok()) return call->Finish(found.status());
  const JobEntry& job = **found;
  auto log = std::make_shared<v1::JobLog>();
  *log->mutable_job() = Describe(job);
  if (job.log && job.log->stored) {
    return disk_->Do(
        [id, log](store::TenantStore& store) {
          return ReadPrinted(store, id, *log->mutable_printed());
        },
        [log, call = std::move(call)](const absl::Status& read) {
          read.ok() ? call->Respond(std::move(*log)) : call->Finish(read);
        });
  }
  log->set_printed(job.kept ? PrintedIn(job.log->events) : job.printed);
  log->set_cut(log->printed().size() < job.printed_bytes);
  call->Respond(std::move(*log));
}

}  // namespace weft::api
