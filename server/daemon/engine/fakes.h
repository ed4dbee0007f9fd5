// A device manager and a worker that need no process, for the engine's tests.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "base/mapping.h"
#include "server/daemon/engine/event_loop.h"
#include "server/daemon/engine/worker.h"
#include "server/devices/device_manager.h"
#include "server/protocol/survey.h"

namespace weft {

// Has one cpu device, and copies between slabs in the calling thread.
class FakeDeviceManager final : public DeviceManager {
 public:
  const std::vector<DeviceFacts>& devices() const override { return devices_; }
  int pid() const override { return 0; }
  absl::StatusOr<UniqueFd> MakeSlab(Place place, uint64_t bytes) override;
  absl::Status Copy(std::span<const Transfer> transfers) override;
  absl::StatusOr<std::vector<DeviceSurvey>> Survey(const SurveyRequest& request) override;

 private:
  const std::vector<DeviceFacts> devices_ = {{.name = "fake", .granularity = 4096}};
};

// Keeps each job that it is sent until the test says what becomes of it. It can carry out straight
// plans of copies. Use it on the loop's thread.
class FakeWorker final : public Worker {
 public:
  FakeWorker(EventLoop& loop, Listener listener, int pid)
      : loop_(loop), listener_(std::move(listener)), pid_(pid) {}

  void Send(const ToWorker& message, int fd) override;
  void Admit(IdVector<KernelId, KernelCode>& /*code*/, uint64_t /*largest_emit_bytes*/) override {}
  void Kill() override;
  int pid() const override { return pid_; }

  // The jobs that have not ended, the oldest first. The next three act on the oldest.
  const std::deque<to_worker::Start>& jobs() const { return jobs_; }
  // Carries the job out and counts its commits, but doesn't say so.
  void Run();
  void Succeed();
  // Also drops the jobs that come after it, as a real worker does.
  void Fail(const absl::Status& cause, bool started);

  void Say(FromWorker message) { listener_.on_message(message); }
  // If true, each new job succeeds by itself.
  bool eager = false;
  std::vector<Ticket> cancelled;

 private:
  char* At(SlabAddress address) { return slabs_.at(address.slab).data() + address.offset; }
  void Later(EventLoop::Work work);

  EventLoop& loop_;
  Listener listener_;
  const int pid_;
  std::map<SlabId, Mapping> slabs_;
  std::map<PlanId, Plan> plans_;
  std::map<PlanInstanceId, std::map<RegionId, SlabAddress>> addresses_;
  std::deque<to_worker::Start> jobs_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace weft
