#include "server/daemon/tenant/job_feed.h"

#include <algorithm>
#include <limits>

namespace weft::api {
namespace {

constexpr uint64_t kEmitQuota = 64 << 20;

// What an event counts towards kEmitQuota.
uint64_t EmitWeight(const Event& event) {
  if (const auto* stored = std::get_if<Event::Stored>(&event.what);
      stored && stored->message.has_emit())
    return sizeof event + stored->message.emit().data().size();
  const auto* emit = std::get_if<Event::Emit>(&event.what);
  return emit == nullptr ? 0 : sizeof event + emit->bytes.size();
}

}  // namespace

void JobLog::Push(Event event, bool numbered) {
  if (numbered) {
    event.sequence = next_sequence;
    next_sequence += event.MessageCount();
  }
  emit_weight += EmitWeight(event);
  events.Push(std::move(event));
}

void JobLog::Publish() {
  visible = events.end();
  for (JobFeed* feed : feeds) feed->Wake();
}

// Emits within the quota are acknowledged at once, and stay for any later watcher. Past it, room is
// made only by dropping those that all the present watchers have been sent.
void JobLog::SettleEmits(Engine& engine, JobId job) {
  const auto acknowledge_next = [&] {
    const Event& event = events[first_unacknowledged++];
    acknowledged_weight += EmitWeight(event);
    if (const auto* emit = std::get_if<Event::Emit>(&event.what)) {
      engine.AcknowledgeEmit(job, emit->bytes.size());
    }
  };
  std::optional<uint64_t> sent;
  for (const JobFeed* feed : feeds) {
    if (const auto needed = feed->FirstNeeded()) sent = std::min(sent.value_or(*needed), *needed);
  }
  while (emit_weight > kEmitQuota && events.begin() < sent.value_or(0)) {
    if (first_unacknowledged == events.begin()) acknowledge_next();
    const uint64_t weight = EmitWeight(events[events.begin()]);
    emit_weight -= weight;
    acknowledged_weight -= weight;
    events.Pop();
  }
  while (first_unacknowledged < events.end() &&
         acknowledged_weight + EmitWeight(events[first_unacknowledged]) <= kEmitQuota) {
    acknowledge_next();
  }
}

JobFeed::JobFeed(Engine& engine, Disk* disk, std::shared_ptr<JobEntry> job, Options options,
                 std::shared_ptr<Responder<v1::JobEvents>> call)
    : engine_(engine),
      disk_(disk),
      job_(std::move(job)),
      log_(*job_->log),
      options_(options),
      call_(std::move(call)),
      cursor_{log_.events.begin()},
      written_(cursor_.event) {
  log_.feeds.push_back(this);
}

JobFeed::~JobFeed() {
  std::erase(log_.feeds, this);
  log_.SettleEmits(engine_, job_->id);
}

std::optional<uint64_t> JobFeed::FirstNeeded() const {
  return options_.extent == Extent::kAll ? std::optional(written_) : std::nullopt;
}

absl::StatusOr<v1::JobEvents> JobFeed::Next() {
  absl::StatusOr<v1::JobEvents> next = v1::JobEvents();
  if (gave_last_) {
    done_ = true;
  } else if (!log_.refusal.ok()) {
    FromOutcome(0, {JobState::kRefused, log_.refusal}, *next->add_events()->mutable_finished());
    gave_last_ = true;
  } else if (options_.extent != Extent::kAll) {
    next = NextEnds();
  } else {
    next = log_.stored ? NextStored() : NextLogged();
    log_.watched_to_end |= done_;
  }
  if (!next.ok()) return next;
  for (v1::JobEvent& event : *next->mutable_events()) {
    event.set_tag(options_.tag.value_or(job_->tag));
  }
  return next;
}

v1::JobEvents JobFeed::NextEnds() {
  v1::JobEvents next;
  const auto add = [&]() -> v1::JobEvent& {
    v1::JobEvent& event = *next.add_events();
    event.set_job_id(Number(job_->id));
    return event;
  };
  if (!gave_accepted_ && (log_.visible > 0 || job_->finished)) {
    v1::JobEvent& event = add();
    event.mutable_accepted();
    event.set_sequence(1);
    gave_accepted_ = true;
    gave_last_ = options_.extent == Extent::kAccepted;
  }
  if (!gave_last_ && job_->finished) {
    // This event has no sequence number, since a watch that resumed from it would miss the values.
    v1::JobInfo& info = *add().mutable_finished();
    if (log_.stored) {
      info = *log_.stored;
    } else {
      FromOutcome(Number(job_->id), job_->outcome, info);
    }
    gave_last_ = true;
  }
  return next;
}

absl::Status JobFeed::Dropped() const {
  return MakeError(absl::StatusCode::kOutOfRange, {},
                   absl::StrCat("job ", Number(job_->id), " no longer has the events after ",
                                options_.after_sequence),
                   "another watcher took them; watch from 0 for those that are left");
}

absl::StatusOr<v1::JobEvents> JobFeed::NextLogged() {
  const EventLog& events = log_.events;
  if (!std::exchange(placed_, true) && job_->kept && options_.after_sequence > 0) {
    const uint64_t first =
        events.begin() < events.end() ? events[events.begin()].sequence : log_.next_sequence;
    if (options_.after_sequence < first - 1) return Dropped();
    if (options_.after_sequence >= log_.next_sequence) {
      return absl::OutOfRangeError(
          absl::StrCat("job ", Number(job_->id), " has had no event ", options_.after_sequence));
    }
    cursor_ = events.After(options_.after_sequence);
  }
  written_ = cursor_.event;
  log_.SettleEmits(engine_, job_->id);
  done_ = job_->finished && cursor_.event == events.end();
  return events.Pack(cursor_, log_.visible);
}

absl::StatusOr<v1::JobEvents> JobFeed::NextStored() {
  using Page = std::optional<store::EventPage>;
  v1::JobEvents next;
  if (!page_) {
    page_ = std::make_shared<std::optional<absl::StatusOr<Page>>>();
    auto read = std::make_shared<absl::StatusOr<Page>>();
    disk_->Do(
        [read, job = Number(job_->id),
         after = std::min<uint64_t>(options_.after_sequence, std::numeric_limits<int64_t>::max())](
            store::TenantStore& store) { return (*read = store.PageAfter(job, after)).status(); },
        [read, page = page_, call = call_](const absl::Status&) {
          *page = std::move(*read);
          call->Wake();
        });
  }
  if (!page_->has_value()) return next;
  WEFT_ASSIGN_OR_RETURN(const Page page, absl::StatusOr<Page>(**std::exchange(page_, nullptr)));
  if (!page) {
    if (log_.dropped) return absl::NotFoundError("the job has dropped out of the history");
    done_ = true;
    return next;
  }
  v1::JobEvents all;
  if (!all.ParseFromString(page->events) || all.events().empty()) {
    return absl::DataLossError("the job's stored events are damaged");
  }
  if (options_.after_sequence > 0 && all.events(0).sequence() - 1 > options_.after_sequence) {
    return Dropped();
  }
  for (v1::JobEvent& event : *all.mutable_events()) {
    if (event.sequence() > options_.after_sequence) *next.add_events() = std::move(event);
  }
  options_.after_sequence = page->last_sequence;
  return next;
}

}  // namespace weft::api
