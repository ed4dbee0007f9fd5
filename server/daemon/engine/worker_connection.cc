#include "server/daemon/engine/worker_connection.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/daemon/machine/spare_workers.h"
#include "server/daemon/machine/turns.h"

namespace weft {
namespace {

constexpr absl::Duration kGrace = absl::Seconds(5);
constexpr absl::Duration kGraceWhileLoading = absl::Seconds(60);
// A grace is counted in ticks, so that a stall of this thread isn't held against the worker.
constexpr absl::Duration kTick = absl::Milliseconds(100);
constexpr int kMessagesAtOnce = 64;
constexpr uint32_t kMessagesAFlush = 16;
// What a worker says leads to more messages for it, so it isn't heard while so much waits for it.
constexpr uint64_t kMaxUnreadBytes = 4 << 20;

// Its errors stay in the history of jobs.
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

struct WorkerConnection::Worker : FreshWorker {
  explicit Worker(FreshWorker fresh) : FreshWorker(std::move(fresh)) {}

  absl::flat_hash_set<SlabId> slabs;
  absl::flat_hash_map<SlabId, ClosedSlab> dropping;
  absl::flat_hash_set<SlabId> awaited;  // Those that the drop timer is for.
  bool more_are_awaited = false;
  std::optional<Ticket> loading;
  absl::Status cause;
  bool ending = false;
  bool retired = false;
  bool has_answered = false;
  uint32_t unflushed = 0;  // Messages since Flush, which is due if there are any.
  EventLoop::Handle reading;
  EventLoop::Handle drop_timer;
};

struct WorkerConnection::Grace {
  absl::Status cause;
  std::optional<Ticket> culprit;
  absl::Duration left = kGrace;
  absl::Duration left_for_loading = kGraceWhileLoading - kGrace;
  EventLoop::Handle tick;
};

WorkerConnection::WorkerConnection(EventLoop& loop, SpareWorkers& spares,
                                   SchedulerClient& scheduler_client,
                                   std::filesystem::path cache_directory, Listener listener)
    : loop_(loop),
      spares_(spares),
      scheduler_client_(scheduler_client),
      cache_directory_(std::move(cache_directory)),
      listener_(std::move(listener)) {}

WorkerConnection::~WorkerConnection() = default;

absl::Status WorkerConnection::Ensure() {
  if (worker_) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(FreshWorker fresh, spares_.Take());
  WEFT_RETURN_IF_ERROR(fresh.channel.status());
  fresh.process->Assign(cache_directory_);
  WEFT_ASSIGN_OR_RETURN(const SchedulerClient::Descriptors scheduler_client,
                        scheduler_client_.Admit());
  worker_ = std::make_shared<Worker>(std::move(fresh));
  worker_->channel.Queue(to_worker::TakePage{}, scheduler_client.page.get());
  worker_->channel.Queue(to_worker::TakeBell{}, scheduler_client.bell.get());
  Flush();
  worker_->reading = loop_.Watch(worker_->channel.rings(),
                                 [this](const absl::Status& socket) { return Poll(socket); });
  return absl::OkStatus();
}

void WorkerConnection::Kill(absl::Status cause) {
  if (!worker_) return;
  worker_->cause.Update(std::move(cause));
  worker_->ending = true;
  worker_->process->process().Kill();
}

EventLoop::Handle WorkerConnection::KillSoon(absl::Status cause, std::optional<Ticket> culprit) {
  auto grace = std::make_shared<Grace>(std::move(cause), culprit);
  CountDown(*grace);
  return grace;
}

void WorkerConnection::CountDown(Grace& grace) {
  if (grace.left <= absl::ZeroDuration()) return Kill(grace.cause);
  grace.tick = loop_.After(kTick, [this, &grace] {
    const bool excused = worker_ && worker_->loading && worker_->loading != grace.culprit &&
                         grace.left_for_loading > absl::ZeroDuration();
    (excused ? grace.left_for_loading : grace.left) -= kTick;
    CountDown(grace);
  });
}

void WorkerConnection::Retire() {
  if (!worker_ || worker_->ending) return;
  worker_->retired = true;
  Kill(absl::AbortedError("it had no work"));
}

bool WorkerConnection::is_ending() const { return worker_ && worker_->ending; }

void WorkerConnection::Send(const ToWorker& message) {
  if (!worker_) return;
  worker_->channel.Queue(message);
  // The device needn't stand idle while the rest of a burst of jobs is taken in.
  if (++worker_->unflushed % kMessagesAFlush == 0) worker_->channel.Flush().IgnoreError();
  if (worker_->unflushed > 1) return;
  loop_.Post([this, alive = std::weak_ptr(worker_)] {
    if (!alive.expired()) Flush();
  });
}

SlabAddress WorkerConnection::Share(const Allocation& allocation) {
  const SlabAddress address = allocation.address();
  if (worker_ && worker_->slabs.insert(address.slab).second) {
    const DeviceManager::Side slab = allocation.side();
    worker_->channel.Queue(to_worker::AddSlab{address.slab, slab.place, slab.slab_bytes},
                           slab.slab);
  }
  return address;
}

void WorkerConnection::Admit(IdVector<KernelId, KernelCode>& code) {
  if (worker_) worker_->process->Admit(code);
}

void WorkerConnection::AllowEmits(uint64_t bytes) {
  if (worker_) worker_->channel.rings().AllowIncoming(kMaxReportBytes + bytes);
}

void WorkerConnection::DropSlab(ClosedSlab slab) {
  const SlabId id = slab.id;
  if (!worker_ || worker_->slabs.erase(id) == 0) return;
  worker_->dropping.emplace(id, std::move(slab));
  Send(to_worker::DropSlab{id});
}

uint64_t WorkerConnection::DroppingBytes(Place place) const {
  uint64_t bytes = 0;
  if (!worker_) return bytes;
  for (const auto& [id, slab] : worker_->dropping) bytes += slab.place == place ? slab.bytes : 0;
  return bytes;
}

void WorkerConnection::InsistOnDrops() {
  if (!worker_ || worker_->dropping.empty()) return;
  worker_->more_are_awaited = worker_->drop_timer != nullptr;
  if (worker_->more_are_awaited) return;
  for (const auto& [id, slab] : worker_->dropping) worker_->awaited.insert(id);
  worker_->drop_timer =
      KillSoon(absl::AbortedError("it was ended as it didn't let go of memory that others need"));
}

// A worker that keeps up with a stream of drops may never have none left.
void WorkerConnection::OnDropped(SlabId slab) {
  worker_->dropping.erase(slab);
  if (worker_->awaited.erase(slab) == 0 || !worker_->awaited.empty()) return;
  worker_->drop_timer = nullptr;
  if (std::exchange(worker_->more_are_awaited, false)) InsistOnDrops();
}

int WorkerConnection::pid() const { return worker_ ? *worker_->listing : 0; }

bool WorkerConnection::Poll(const absl::Status& socket) {
  ChannelToWorker& channel = worker_->channel;
  const uint64_t queued = channel.queued_bytes();
  absl::Status status = channel.Flush().status();
  if (absl::IsUnavailable(status)) status = absl::OkStatus();  // Its last words may be in the ring.
  const bool listens = channel.queued_bytes() <= kMaxUnreadBytes || !socket.ok();
  bool worked = channel.queued_bytes() < queued || (listens && channel.rings().Arrived());
  for (int count = 0; status.ok() && listens && count < kMessagesAtOnce; ++count) {
    auto next = channel.Next();
    status = next.status();
    if (!next.ok() || !*next) break;
    worked = true;
    Hear((*next)->message);
  }
  if (!worked) status.Update(socket);
  if (!status.ok()) Lose(status);
  return worked;
}

void WorkerConnection::Hear(FromWorker& message) {
  Shorten(message);
  if (const auto* dying = std::get_if<from_worker::Dying>(&message))
    return Kill(absl::AbortedError(dying->cause));
  worker_->has_answered = true;
  if (const auto* dropped = std::get_if<from_worker::SlabDropped>(&message)) OnDropped(dropped->id);
  if (const auto* loading = std::get_if<from_worker::Loading>(&message))
    worker_->loading = loading->ticket;
  listener_.on_message(message);
}

void WorkerConnection::Lose(const absl::Status& why) {
  // It may have closed the channel and lived on. Its kernels have stopped only once it is gone.
  Kill(absl::IsUnavailable(why) ? absl::OkStatus()
                                : absl::AbortedError("it sent a malformed message"));
  worker_->reading = loop_.WhenReady(worker_->process->process().pidfd(), /*for_writing=*/false,
                                     [this] { Bury(); });
}

// Poll sends what doesn't fit, and finds out about any error.
void WorkerConnection::Flush() {
  worker_->unflushed = 0;
  worker_->channel.Flush().IgnoreError();
}

void WorkerConnection::Bury() {
  const Subprocess::Exit exit = worker_->process->process().Wait();
  const std::string limit = worker_->process->broken_limit();
  absl::Status cause = worker_->cause;
  cause.Update(absl::AbortedError(limit.empty() ? exit.Describe() : limit));
  const bool retired = worker_->retired;
  // One that can't even start is tried again only when a job needs it.
  const bool replace = !retired && (worker_->has_answered || !worker_->slabs.empty());
  spdlog::log(retired ? spdlog::level::info : spdlog::level::warn, "worker {} {}: {:?}", pid(),
              retired ? "was ended" : "died", cause.message());
  worker_.reset();
  if (!retired) ++deaths_;
  listener_.on_death(cause);
  if (replace) Ensure().IgnoreError();
}

}  // namespace weft
