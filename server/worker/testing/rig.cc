#include "server/worker/testing/rig.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <stdexcept>

namespace weft::test {
namespace {

constexpr int kPatienceMilliseconds = 15'000;

// A test can't go on without these, and GoogleTest reports what is thrown.
void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

}  // namespace

void WorkerTest::SetUp() {
  if (cuda() && std::getenv("WEFT_TEST_CUDA") == nullptr) GTEST_SKIP() << "needs WEFT_TEST_CUDA=1";
  if (!session_.worker) StartWorker();
}

void WorkerTest::TearDown() {
  if (HasFailure() || (session_.worker && worker().WaitFor(absl::ZeroDuration()))) session_ = {};
}

WorkerTest::Session& WorkerTest::SessionFor(const std::string& devices) {
  static std::map<std::string, Session> sessions;
  return sessions[devices];
}

DeviceManager& WorkerTest::device_manager() const {
  static std::map<std::string, std::unique_ptr<DeviceManager>> device_managers;
  std::unique_ptr<DeviceManager>& device_manager = device_managers[GetParam()];
  if (device_manager == nullptr)
    device_manager = Must(DeviceManager::Start("server/devices/weft-keeper", GetParam()));
  return *device_manager;
}

void WorkerTest::StartWorker() {
  auto [ours, theirs] = Must(MakeSocketPair());
  session_.worker =
      Must(Subprocess::Spawn({.argv = {"server/worker/weft-worker", "--gpus",
                                       KnownGpuList(device_manager().devices()), "--channel", "3"},
                              .inherited = {theirs.get()}}));
  session_.channel.emplace(std::move(ours));
  for (uint64_t id = 0; id < session_.slabs.size(); ++id) {
    const Slab& slab = session_.slabs[SlabId{id}];
    Send(to_worker::AddSlab{SlabId{id}, slab.place, kSlabBytes}, slab.fd.get());
  }
}

SlabId WorkerTest::AddSlab(Place place) {
  Slab slab = {place, Must(device_manager().MakeSlab(place, kSlabBytes))};
  if (place == Place::kHost) slab.mapping = Must(Mapping::Map(slab.fd.get(), kSlabBytes));
  Send(to_worker::AddSlab{session_.slabs.NextId(), place, kSlabBytes}, slab.fd.get());
  return newest_[place] = session_.slabs.Add(std::move(slab));
}

Instance WorkerTest::Allocate(Place place, uint64_t bytes) {
  if (!newest_.contains(place) || session_.slabs[newest_[place]].used + bytes > kSlabBytes)
    AddSlab(place);
  uint64_t& used = session_.slabs[newest_[place]].used;
  const Instance instance = {place, {newest_[place], used}, bytes};
  used += (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
  return instance;
}

char* WorkerTest::HostBytes(const Instance& instance) {
  return session_.slabs[instance.address.slab].mapping.data() + instance.address.offset;
}

void WorkerTest::Set(const Instance& host_instance, int64_t value) {
  std::atomic_ref(*reinterpret_cast<int64_t*>(HostBytes(host_instance))) = value;
}

std::string WorkerTest::Read(const Instance& instance) {
  if (instance.place == Place::kHost) return {HostBytes(instance), instance.bytes};
  const Instance copy = Allocate(Place::kHost, instance.bytes);
  const auto side = [&](const Instance& of) {
    return DeviceManager::Side{session_.slabs[of.address.slab].fd.get(), of.place, kSlabBytes,
                               of.address.offset};
  };
  const DeviceManager::Transfer transfer = {side(instance), side(copy), instance.bytes};
  Must(device_manager().Copy({&transfer, 1}));
  return Read(copy);
}

int64_t WorkerTest::Value(const Instance& instance) {
  int64_t value = 0;
  Read(instance).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

PlanInstanceId WorkerTest::Load(Sketch sketch) {
  sketch.Add(instruction::Commit{});
  const uint32_t commits = std::ranges::count_if(sketch.plan.program, [](const Instruction& next) {
    return std::holds_alternative<instruction::Commit>(next);
  });
  const PlanId plan = session_.plans.Add({sketch.regions, commits});
  Send(to_worker::AddPlan{plan, std::move(sketch.plan), std::move(sketch.code)});
  return session_.plan_instances.Add({plan, session_.plans[plan].regions});
}

PlanInstanceId WorkerTest::AnotherPlanInstance(PlanInstanceId plan_instance) {
  const PlanId plan = session_.plan_instances[plan_instance].plan;
  return session_.plan_instances.Add({plan, session_.plans[plan].regions});
}

Ticket WorkerTest::Start(PlanInstanceId plan_instance, const JobOptions& options) {
  KnownPlanInstance& known = session_.plan_instances[plan_instance];
  if (!known.progress || options.new_progress_word) {
    known.progress = Allocate(Place::kHost);
    Set(*known.progress, known.count);
  }
  const Ticket ticket =
      session_.progress.Add({reinterpret_cast<uint32_t*>(HostBytes(*known.progress)), known.count});
  to_worker::Start start = {.ticket = ticket,
                            .plan = known.plan,
                            .plan_instance = plan_instance,
                            .after = options.after,
                            .regions = std::exchange(known.unsent, {}),
                            .progress = known.progress->address,
                            .progress_base = known.count,
                            .trace = options.trace};
  known.count += session_.plans[known.plan].commits;
  for (const auto& [buffer, instance] : options.rebind) {
    start.regions.push_back({RegionId{Number(buffer)}, instance.address});
  }
  for (const int64_t value : options.parameters) {
    start.parameters.append(reinterpret_cast<const char*>(&value), sizeof value);
    start.parameters.append(kParameterBytes - sizeof value, '\0');
  }
  Send(start);
  return ticket;
}

uint32_t WorkerTest::Progress(Ticket ticket) { return session_.progress[ticket].Passed(); }

void WorkerTest::Send(const ToWorker& message, int fd) {
  Must(session_.channel->Send(message, fd));
}

from_worker::Finished WorkerTest::Run(PlanInstanceId plan_instance, const JobOptions& options) {
  const Ticket ticket = Start(plan_instance, options);
  from_worker::Finished finished = Finish();
  EXPECT_EQ(finished.ticket, ticket);
  return finished;
}

void WorkerTest::RoundTrip() {
  Sketch sketch;
  sketch.Add(instruction::Signal{"here"});
  const Ticket ticket = Start(Load(std::move(sketch)));
  Next<from_worker::Signalled>();
  const auto is_its_end = [&](const FromWorker& message) {
    const auto* finished = std::get_if<from_worker::Finished>(&message);
    return finished != nullptr && finished->ticket == ticket;
  };
  while (std::erase_if(unread_, is_its_end) == 0) ReceiveMore();
}

FromWorker WorkerTest::Take(size_t kind) {
  for (size_t i = 0;; ++i) {
    while (i == unread_.size()) ReceiveMore();
    if (unread_[i].index() == kind) {
      FromWorker message = std::move(unread_[i]);
      unread_.erase(unread_.begin() + i);
      return message;
    }
    if (const auto* dying = std::get_if<from_worker::Dying>(&unread_[i])) {
      Must(absl::AbortedError(dying->cause));
    }
  }
}

void WorkerTest::ReceiveMore() {
  pollfd ready = {.fd = session_.channel->fd(), .events = POLLIN};
  if (!session_.channel->rings().Arrived() && poll(&ready, 1, kPatienceMilliseconds) != 1) {
    Must(absl::DeadlineExceededError("the worker is silent"));
  }
  auto received = session_.channel->Receive();
  if (!received.ok())
    Must(absl::UnavailableError("the worker: " + session_.worker->Wait().Describe()));
  for (auto& [message, fd] : *received) {
    if (!std::holds_alternative<from_worker::Loading>(message))
      unread_.push_back(std::move(message));
  }
}

}  // namespace weft::test
