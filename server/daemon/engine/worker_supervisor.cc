#include "server/daemon/engine/worker_supervisor.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace weft {
namespace {

constexpr absl::Duration kGrace = absl::Seconds(5);
constexpr absl::Duration kGraceWhileLoading = absl::Seconds(60);
// A grace is counted in ticks, so that a stall of this thread isn't held against the worker.
constexpr absl::Duration kTick = absl::Milliseconds(100);

// A worker's errors stay in the history of jobs, so their size is bounded.
void Shorten(FromWorker& message) {
  constexpr size_t kMessageBytes = 16 << 10;
  constexpr size_t kNameBytes = 1 << 10;
  const auto cut = [](std::string& text, size_t bytes) {
    text.resize(std::min(text.size(), bytes));
  };
  if (auto* dying = std::get_if<from_worker::Dying>(&message)) {
    cut(dying->cause, kMessageBytes);
  } else if (auto* finished = std::get_if<from_worker::Finished>(&message)) {
    cut(finished->message, kMessageBytes);
    ErrorDetails& details = finished->details;
    for (std::string* name : {&details.location.file, &details.task, &details.data})
      cut(*name, kNameBytes);
  }
}

}  // namespace

struct WorkerSupervisor::Current {
  std::shared_ptr<Worker> worker;
  absl::flat_hash_set<SlabId> slabs;
  absl::flat_hash_map<SlabId, ClosedSlab> dropping;
  absl::flat_hash_set<SlabId> awaited;  // The slabs for which the drop timer runs.
  bool more_are_awaited = false;
  std::optional<Ticket> loading;
  absl::Status cause;
  bool ending = false;
  bool retired = false;
  bool has_answered = false;
  EventLoop::Handle drop_timer;
};

struct WorkerSupervisor::Grace {
  absl::Status cause;
  std::optional<Ticket> culprit;
  absl::Duration left = kGrace;
  absl::Duration left_for_loading = kGraceWhileLoading - kGrace;
  EventLoop::Handle tick;
};

WorkerSupervisor::WorkerSupervisor(EventLoop& loop, StartWorker start, Listener listener)
    : loop_(loop), start_(std::move(start)), listener_(std::move(listener)) {}

WorkerSupervisor::~WorkerSupervisor() = default;

absl::Status WorkerSupervisor::Ensure() {
  if (current_) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Worker> worker,
                        start_({[this](FromWorker& message) { Hear(message); },
                                [this](absl::Status cause) { Kill(std::move(cause)); },
                                [this](const std::string& how) { OnExit(how); }}));
  current_ = std::make_unique<Current>(std::move(worker));
  return absl::OkStatus();
}

void WorkerSupervisor::Kill(absl::Status cause) {
  if (!current_) return;
  current_->cause.Update(std::move(cause));
  current_->ending = true;
  current_->worker->Kill();
}

EventLoop::Handle WorkerSupervisor::KillSoon(absl::Status cause, std::optional<Ticket> culprit) {
  auto grace = std::make_shared<Grace>(std::move(cause), culprit);
  CountDown(*grace);
  return grace;
}

void WorkerSupervisor::CountDown(Grace& grace) {
  if (grace.left <= absl::ZeroDuration()) return Kill(grace.cause);
  grace.tick = loop_.After(kTick, [this, &grace] {
    const bool excused = current_ && current_->loading && current_->loading != grace.culprit &&
                         grace.left_for_loading > absl::ZeroDuration();
    (excused ? grace.left_for_loading : grace.left) -= kTick;
    CountDown(grace);
  });
}

void WorkerSupervisor::Retire() {
  if (!current_ || current_->ending) return;
  current_->retired = true;
  Kill(absl::AbortedError("it had no work"));
}

bool WorkerSupervisor::is_ending() const { return current_ && current_->ending; }

void WorkerSupervisor::Send(const ToWorker& message) {
  if (current_) current_->worker->Send(message, /*fd=*/-1);
}

SlabAddress WorkerSupervisor::Share(const Allocation& allocation) {
  const SlabAddress address = allocation.address();
  if (current_ && current_->slabs.insert(address.slab).second) {
    const DeviceManager::Side slab = allocation.side();
    current_->worker->Send(to_worker::AddSlab{address.slab, slab.place, slab.slab_bytes},
                           slab.slab);
  }
  return address;
}

void WorkerSupervisor::Admit(IdVector<KernelId, KernelCode>& code, uint64_t largest_emit_bytes) {
  if (current_) current_->worker->Admit(code, largest_emit_bytes);
}

void WorkerSupervisor::DropSlab(ClosedSlab slab) {
  const SlabId id = slab.id;
  if (!current_ || current_->slabs.erase(id) == 0) return;
  current_->dropping.emplace(id, std::move(slab));
  Send(to_worker::DropSlab{id});
}

uint64_t WorkerSupervisor::DroppingBytes(Place place) const {
  uint64_t bytes = 0;
  if (!current_) return bytes;
  for (const auto& [id, slab] : current_->dropping) bytes += slab.place == place ? slab.bytes : 0;
  return bytes;
}

void WorkerSupervisor::InsistOnDrops() {
  if (!current_ || current_->dropping.empty()) return;
  current_->more_are_awaited = current_->drop_timer != nullptr;
  if (current_->more_are_awaited) return;
  for (const auto& [id, slab] : current_->dropping) current_->awaited.insert(id);
  current_->drop_timer =
      KillSoon(absl::AbortedError("it was ended as it didn't let go of memory that others need"));
}

// Under a steady stream of drops some are always outstanding, so the timer covers one batch.
void WorkerSupervisor::OnDropped(SlabId slab) {
  current_->dropping.erase(slab);
  if (current_->awaited.erase(slab) == 0 || !current_->awaited.empty()) return;
  current_->drop_timer = nullptr;
  if (std::exchange(current_->more_are_awaited, false)) InsistOnDrops();
}

int WorkerSupervisor::pid() const { return current_ ? current_->worker->pid() : 0; }

void WorkerSupervisor::Hear(FromWorker& message) {
  Shorten(message);
  if (const auto* dying = std::get_if<from_worker::Dying>(&message))
    return Kill(absl::AbortedError(dying->cause));
  current_->has_answered = true;
  if (const auto* dropped = std::get_if<from_worker::SlabDropped>(&message)) OnDropped(dropped->id);
  if (const auto* loading = std::get_if<from_worker::Loading>(&message))
    current_->loading = loading->ticket;
  listener_.on_message(message);
}

void WorkerSupervisor::OnExit(const std::string& how) {
  absl::Status cause = current_->cause;
  cause.Update(absl::AbortedError(how));
  const bool retired = current_->retired;
  // A worker that couldn't even start is tried again only when a job needs it.
  const bool replace = !retired && (current_->has_answered || !current_->slabs.empty());
  spdlog::log(retired ? spdlog::level::info : spdlog::level::warn, "worker {} {}: {:?}", pid(),
              retired ? "was ended" : "died", cause.message());
  current_.reset();
  if (!retired) ++deaths_;
  listener_.on_death(cause);
  if (replace) Ensure().IgnoreError();
}

}  // namespace weft
