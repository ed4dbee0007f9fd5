// Runs hand-built plans on a real worker and device manager, as weftd would.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/mapping.h"
#include "base/subprocess.h"
#include "server/devices/device_manager.h"
#include "server/protocol/progress_word.h"
#include "server/protocol/worker_channels.h"

namespace weft::test {

// An argument of a kernel in kernels.cu.
struct Word {
  Word(int64_t value = 0) : value(value) {}                                             // NOLINT
  Word(BufferId buffer) : patch({0, Patch::Kind::kWriteAddress, 8, Number(buffer)}) {}  // NOLINT
  Word(ParameterId id) : patch({0, Patch::Kind::kParameter, 8, Number(id)}) {}          // NOLINT
  Word(Patch::Kind kind, uint32_t counter) : patch({0, kind, 8, counter}) {}

  int64_t value = 0;
  std::optional<Patch> patch;
};

struct Instance {
  Place place;
  SlabAddress address;
  uint64_t bytes;
};

// Builds a plan by hand, from the kernels in kernels.cu.
class Sketch {
 public:
  using Body = absl::FunctionRef<void()>;

  // Adds a buffer in its own region, which is bound to `instance` unless a job rebinds it.
  BufferId Buffer(const Instance& instance);
  LabelId Problem(const std::string& text) { return plan.labels.Add({text}); }

  Step Launch(const std::string& kernel, std::vector<Word> words, Place place = Device(0));
  Step LaunchRows(const std::string& kernel, const std::vector<std::vector<Word>>& rows);
  Step Copy(BufferId from, BufferId to) const;

  // Each step comes after the one before, unless it says otherwise.
  Block& Run(std::vector<Step> steps);
  void Add(Instruction next) { plan.program.push_back(std::move(next)); }
  void Repeat(LoopCount count, Body body);
  void While(BufferId flag, int64_t limit, const std::string& problem, Body body);
  void If(BufferId flag, Body then, Body otherwise);
  // If there is a driver, makes one segment of the instructions that `body` adds.
  void DrivenBy(std::optional<Place> driver, Body body);

  Plan plan;
  IdVector<KernelId, KernelCode> code;
  std::vector<to_worker::RegionAddress> regions;

 private:
  KernelId KernelNamed(const std::string& name);
  uint32_t Here() const { return plan.program.size(); }

  uint32_t depth_ = 0;
};

struct JobOptions {
  std::vector<int64_t> parameters;
  std::vector<std::pair<BufferId, Instance>> rebind;
  std::vector<Ticket> after;
  bool new_progress_word = false;
  bool trace = false;
};

// The parameter is --devices.
class WorkerTest : public testing::TestWithParam<std::string> {
 protected:
  static constexpr uint64_t kSlabBytes = 8 << 20;

  void SetUp() override;
  void TearDown() override;

  bool cuda() const { return GetParam().starts_with("cuda"); }
  DeviceManager& device_manager() const;
  void StartWorker();
  Subprocess& worker() { return *session_.worker; }
  void CloseChannel() { session_.channel.reset(); }

  // Later calls of Allocate for this place use the new slab.
  SlabId AddSlab(Place place);
  Instance Allocate(Place place, uint64_t bytes = 8);
  std::string Read(const Instance& instance);
  int64_t Value(const Instance& instance);
  char* HostBytes(const Instance& instance);
  void Set(const Instance& host_instance, int64_t value);

  // Appends the final Commit, sends the plan, and returns a new plan instance of it.
  PlanInstanceId Load(Sketch sketch);
  PlanInstanceId AnotherPlanInstance(PlanInstanceId plan_instance);
  Ticket Start(PlanInstanceId plan_instance, const JobOptions& options = {});
  uint32_t Progress(Ticket ticket);
  void Send(const ToWorker& message, int fd = -1);

  // The first unread message of this kind; others stay unread.
  template <typename Message>
  Message Next() {
    return std::get<Message>(Take(FromWorker(Message()).index()));
  }
  from_worker::Finished Finish() { return Next<from_worker::Finished>(); }
  from_worker::Finished Run(PlanInstanceId plan_instance, const JobOptions& options = {});
  // Returns once the worker has acted on all that was sent.
  void RoundTrip();
  std::deque<FromWorker>& unread() { return unread_; }

 private:
  struct Slab {
    Place place;
    UniqueFd fd;
    Mapping mapping;
    uint64_t used = 0;
  };
  struct KnownPlanInstance {
    PlanId plan;
    std::vector<to_worker::RegionAddress> unsent;
    std::optional<Instance> progress;
    uint32_t count = ProgressWord::kFirstCount;
  };
  struct KnownPlan {
    std::vector<to_worker::RegionAddress> regions;
    uint32_t commits;
  };

  // Tests share a session, because a worker on a GPU is slow to start.
  struct Session {
    IdVector<SlabId, Slab> slabs;
    IdVector<PlanId, KnownPlan> plans;
    IdVector<PlanInstanceId, KnownPlanInstance> plan_instances;
    IdVector<Ticket, ProgressWord> progress;
    std::optional<Subprocess> worker;
    std::optional<ChannelToWorker> channel;
  };

  static Session& SessionFor(const std::string& devices);
  FromWorker Take(size_t kind);
  void ReceiveMore();

  Session& session_ = SessionFor(GetParam());
  std::map<Place, SlabId> newest_;
  std::deque<FromWorker> unread_;
};

MATCHER(Succeeded, "") {
  *result_listener << "code " << arg.code << ": " << arg.message;
  return arg.code == 0;
}

MATCHER_P2(FailedWith, code, text, "") {
  *result_listener << "code " << arg.code << ": " << arg.message;
  return arg.code == static_cast<int>(code) && arg.message.contains(text);
}

#define WEFT_ON_CPU_AND_CUDA(suite)                                                \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values("cpu,cpu", "cuda:0,cuda:0"), \
                           [](const auto& info) { return info.index == 0 ? "Cpu" : "Cuda"; })

}  // namespace weft::test
