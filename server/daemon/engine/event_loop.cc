#include "server/daemon/engine/event_loop.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <future>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "base/ring_channel.h"
#include "base/spinner.h"

namespace weft {
namespace {

namespace asio = boost::asio;

using Clock = local::Spinner::Clock;

constexpr size_t kBackgroundThreads = 4;
constexpr std::chrono::microseconds kBetweenLooks{50};
constexpr std::chrono::milliseconds kQuiet{100};

// Only the handle owns the work, so dropping it drops the work even if the wait has already ended.
template <typename Source>
struct Wait {
  std::shared_ptr<asio::io_context> context;
  Source source;
  EventLoop::Work work;
};

template <typename Source>
auto RunIfStillWanted(const std::shared_ptr<Wait<Source>>& wait) {
  return [weak = std::weak_ptr(wait)](const boost::system::error_code&) {
    if (const auto wanted = weak.lock()) std::exchange(wanted->work, nullptr)();
  };
}

struct WatchedChannel {
  std::shared_ptr<asio::io_context> context;
  asio::posix::stream_descriptor socket;
  local::RingChannel& rings;
  EventLoop::Poll poll;
  absl::Status status;  // Of the socket.
  Clock::time_point last_work;
  bool polled = false;  // True while it is in State::polled.
};

}  // namespace

struct EventLoop::State {
  void Run();
  bool RunPosted();
  bool PollChannels(Clock::time_point now);
  void LookAround(Clock::time_point now);
  bool Sleep(std::optional<Clock::duration> nap);
  void StartPolling(const std::shared_ptr<WatchedChannel>& watched);
  void AwaitDoorbell(const std::shared_ptr<WatchedChannel>& watched);

  std::shared_ptr<asio::io_context> context = std::make_shared<asio::io_context>(1);
  asio::executor_work_guard<asio::io_context::executor_type> keep_running{context->get_executor()};
  asio::thread_pool background{kBackgroundThreads};

  // Only the loop's thread uses these three.
  asio::steady_timer alarm{*context};
  std::vector<std::weak_ptr<WatchedChannel>> polled;  // The others ring when they have something.
  std::vector<Work> running;

  std::atomic<bool> stopped = false;
  std::atomic<bool> any_posted = false;
  absl::Mutex mutex;
  std::vector<Work> posted ABSL_GUARDED_BY(mutex);
  bool sleeping ABSL_GUARDED_BY(mutex) = false;

  std::thread thread{[this] { Run(); }};
};

void EventLoop::State::Run() {
  local::Spinner spinner;
  Clock::time_point now = Clock::now();
  Clock::time_point last_look = now;
  while (!stopped) {
    bool worked = PollChannels(now);
    worked |= RunPosted();
    now = Clock::now();
    if (!worked && !spinner.Spins(now)) {
      worked = Sleep(spinner.Nap(now));
      now = Clock::now();
    } else if (now - last_look > kBetweenLooks) {
      LookAround(last_look = now);
    } else if (!worked) {
      spinner.Pause(now);
    }
    if (worked) spinner.NoteWork(now);
  }
}

bool EventLoop::State::RunPosted() {
  if (!any_posted.load(std::memory_order_relaxed)) return false;
  {
    const absl::MutexLock lock(mutex);
    running.swap(posted);
    any_posted.store(false, std::memory_order_relaxed);
  }
  for (Work& work : running) {
    if (!stopped) std::exchange(work, nullptr)();
  }
  running.clear();
  return true;
}

bool EventLoop::State::PollChannels(Clock::time_point now) {
  bool worked = false;
  // A poll may add to the list.
  for (size_t index = 0; index < polled.size(); ++index) {  // NOLINT(modernize-loop-convert)
    const std::shared_ptr<WatchedChannel> watched = polled[index].lock();
    if (watched == nullptr || !watched->poll(watched->status)) continue;
    watched->last_work = now;
    worked = true;
  }
  return worked;
}

// Does what a loop that never sleeps must still do: serves timers and descriptors, and stops
// polling quiet channels.
void EventLoop::State::LookAround(Clock::time_point now) {
  context->poll();
  for (size_t index = 0; index < polled.size(); ++index) {  // NOLINT(modernize-loop-convert)
    const std::shared_ptr<WatchedChannel> watched = polled[index].lock();
    if (watched == nullptr || now - watched->last_work < kQuiet) continue;
    watched->rings.Sleep();
    if (watched->poll(watched->status)) {
      watched->last_work = now;
    } else {
      watched->polled = false;
      polled[index].reset();
    }
  }
  std::erase_if(polled, [](const std::weak_ptr<WatchedChannel>& each) { return each.expired(); });
}

// Returns true if it found work instead of sleeping.
bool EventLoop::State::Sleep(std::optional<Clock::duration> nap) {
  for (const std::weak_ptr<WatchedChannel>& each : polled) {
    if (const auto watched = each.lock()) watched->rings.Sleep();
  }
  const bool worked = PollChannels(Clock::now());
  mutex.lock();
  sleeping = !worked && posted.empty();
  if (sleeping) {
    mutex.unlock();
    if (nap) {
      alarm.expires_after(*nap);
      alarm.async_wait([](const boost::system::error_code&) {});
    }
    context->run_one();
    mutex.lock();
    sleeping = false;
  }
  mutex.unlock();
  for (const std::weak_ptr<WatchedChannel>& each : polled) {
    if (const auto watched = each.lock()) watched->rings.Wake();
  }
  return worked;
}

void EventLoop::State::StartPolling(const std::shared_ptr<WatchedChannel>& watched) {
  watched->last_work = Clock::now();
  if (!std::exchange(watched->polled, true)) polled.push_back(watched);
}

void EventLoop::State::AwaitDoorbell(const std::shared_ptr<WatchedChannel>& watched) {
  watched->socket.async_wait(
      asio::posix::stream_descriptor::wait_read,
      [this, weak = std::weak_ptr(watched)](const boost::system::error_code&) {
        const std::shared_ptr<WatchedChannel> rung = weak.lock();
        if (rung == nullptr) return;
        if (rung->status.ok()) rung->status = local::StatusOf(rung->rings.ReadSocket());
        StartPolling(rung);
        if (rung->status.ok()) AwaitDoorbell(rung);
      });
}

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}

EventLoop::~EventLoop() { Stop(); }

void EventLoop::Post(Work work) {
  absl::ReleasableMutexLock lock(state_->mutex);
  if (state_->stopped) return;
  state_->posted.push_back(std::move(work));
  state_->any_posted.store(true, std::memory_order_relaxed);
  if (!std::exchange(state_->sleeping, false)) return;
  lock.Release();
  asio::post(*state_->context, [] {});
}

void EventLoop::Call(Work work) {
  std::packaged_task<void()> task([&] { std::move(work)(); });
  const std::future<void> done = task.get_future();
  Post(std::move(task));
  done.wait();
}

void EventLoop::Stop() {
  state_->background.stop();
  state_->background.join();
  state_->stopped = true;
  state_->context->stop();
  if (state_->thread.joinable()) state_->thread.join();
}

void EventLoop::InBackground(Work slow, Work done) {
  asio::post(state_->background, [this, slow = std::move(slow), done = std::move(done)]() mutable {
    std::exchange(slow, nullptr)();
    Post(std::move(done));
  });
}

EventLoop::Handle EventLoop::After(absl::Duration delay, Work work) {
  constexpr absl::Duration kForever =
      absl::Hours(24 * 365 * 100);  // More would overflow the clock.
  auto wait = std::make_shared<Wait<asio::steady_timer>>(
      state_->context,
      asio::steady_timer(*state_->context, absl::ToChronoNanoseconds(std::min(delay, kForever))),
      std::move(work));
  wait->source.async_wait(RunIfStillWanted(wait));
  return wait;
}

EventLoop::Handle EventLoop::WhenReady(int fd, bool for_writing, Work ready) {
  using Descriptor = asio::posix::stream_descriptor;
  Descriptor descriptor(*state_->context);
  const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  if (boost::system::error_code error; descriptor.assign(copy, error)) {
    // The process is out of descriptors, so the caller has to look for itself.
    close(copy);
    return After(absl::Milliseconds(10), std::move(ready));
  }
  auto wait =
      std::make_shared<Wait<Descriptor>>(state_->context, std::move(descriptor), std::move(ready));
  wait->source.async_wait(for_writing ? Descriptor::wait_write : Descriptor::wait_read,
                          RunIfStillWanted(wait));
  return wait;
}

EventLoop::Handle EventLoop::Watch(local::RingChannel& rings, Poll poll) {
  auto watched = std::make_shared<WatchedChannel>(
      state_->context, asio::posix::stream_descriptor(*state_->context), rings, std::move(poll));
  const int socket = fcntl(rings.fd(), F_DUPFD_CLOEXEC, 0);
  if (boost::system::error_code error; watched->socket.assign(socket, error)) {
    close(socket);
    watched->status = absl::ResourceExhaustedError("too many open files");
  }
  state_->StartPolling(watched);
  state_->AwaitDoorbell(watched);
  return watched;
}

}  // namespace weft
