#include "server/tenant/event_loop.h"

#include <fcntl.h>

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <future>
#include <thread>
#include <utility>

namespace weft {
namespace {

namespace asio = boost::asio;

constexpr size_t kBackgroundThreads = 4;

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

}  // namespace

struct EventLoop::State {
  std::shared_ptr<asio::io_context> context = std::make_shared<asio::io_context>(1);
  asio::executor_work_guard<asio::io_context::executor_type> keep_running{context->get_executor()};
  asio::thread_pool background{kBackgroundThreads};
  std::thread thread{[this] { context->run(); }};
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}

EventLoop::~EventLoop() { Stop(); }

void EventLoop::Post(Work work) {
  if (!state_->context->stopped()) asio::post(*state_->context, std::move(work));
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
  auto wait = std::make_shared<Wait<Descriptor>>(
      state_->context, Descriptor(*state_->context, fcntl(fd, F_DUPFD_CLOEXEC, 0)),
      std::move(ready));
  wait->source.async_wait(for_writing ? Descriptor::wait_write : Descriptor::wait_read,
                          RunIfStillWanted(wait));
  return wait;
}

}  // namespace weft
