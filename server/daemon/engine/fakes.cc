#include "server/daemon/engine/fakes.h"

#include <algorithm>
#include <cstring>

#include "absl/log/absl_check.h"
#include "core/graph/error.h"

namespace weft {

absl::StatusOr<UniqueFd> FakeDeviceManager::MakeSlab(Place /*place*/, uint64_t bytes) {
  return MakeSealedMemfd("weft-fake", bytes);
}

absl::Status FakeDeviceManager::Copy(std::span<const Transfer> transfers) {
  for (const auto& [from, to, bytes] : transfers) {
    WEFT_ASSIGN_OR_RETURN(const Mapping source, Mapping::Map(from.slab, from.slab_bytes));
    WEFT_ASSIGN_OR_RETURN(const Mapping target, Mapping::Map(to.slab, to.slab_bytes));
    std::memcpy(target.data() + to.offset, source.data() + from.offset, bytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<DeviceSurvey>> FakeDeviceManager::Survey(const SurveyRequest& request) {
  std::vector<DeviceSurvey> surveys(1);
  surveys.front().worker_bytes.resize(request.workers.size());
  return surveys;
}

void FakeWorker::Send(const ToWorker& message, int fd) {
  if (const auto* slab = std::get_if<to_worker::AddSlab>(&message)) {
    slabs_[slab->id] = Mapping::Map(fd, slab->bytes).value();
  } else if (const auto* drop = std::get_if<to_worker::DropSlab>(&message)) {
    slabs_.erase(drop->id);
    Later([this, id = drop->id] { Say(from_worker::SlabDropped{id}); });
  } else if (const auto* plan = std::get_if<to_worker::AddPlan>(&message)) {
    plans_[plan->id] = plan->plan;
  } else if (const auto* cancel = std::get_if<to_worker::Cancel>(&message)) {
    cancelled.push_back(cancel->ticket);
  } else if (const auto* start = std::get_if<to_worker::Start>(&message)) {
    jobs_.push_back(*start);
    if (eager) Later([this] { Succeed(); });
  }
}

void FakeWorker::Kill() {
  Later([this] { std::exchange(listener_.on_exit, nullptr)("was killed"); });
}

void FakeWorker::Run() {
  const to_worker::Start& job = jobs_.front();
  const Plan& plan = plans_.at(job.plan);
  std::map<RegionId, SlabAddress>& regions = addresses_[job.plan_instance];
  for (const auto& [region, address] : job.regions) regions[region] = address;
  const auto at = [&](Address address) {
    const Buffer& buffer = plan.buffers[address.buffer];
    return At(regions.at(buffer.region)) + buffer.offset + address.offset;
  };
  for (const Instruction& next : plan.program) {
    if (std::holds_alternative<instruction::Commit>(next)) {
      ++*reinterpret_cast<uint32_t*>(At(job.progress));
      continue;
    }
    for (const Step& step : plan.blocks[std::get<instruction::Run>(next).block].steps) {
      const auto& copy = std::get<CopyStep>(step.action);
      ABSL_CHECK_EQ(copy.rows.Count(), 1);
      std::memcpy(at(copy.to), at(copy.from), copy.rows.width);
    }
  }
}

void FakeWorker::Succeed() {
  Run();
  const Ticket ticket = jobs_.front().ticket;
  jobs_.pop_front();
  Say(from_worker::Finished{.ticket = ticket});
}

void FakeWorker::Fail(const absl::Status& cause, bool started) {
  std::vector<Ticket> gone = {jobs_.front().ticket};
  std::erase_if(jobs_, [&](const to_worker::Start& job) {
    const auto is_gone = [&](Ticket ticket) { return std::ranges::contains(gone, ticket); };
    if (std::ranges::any_of(job.after, is_gone)) gone.push_back(job.ticket);
    return is_gone(job.ticket);
  });
  Say(from_worker::Finished{.ticket = gone.front(),
                            .code = cause.raw_code(),
                            .message = std::string(cause.message()),
                            .started = started});
}

void FakeWorker::Later(EventLoop::Work work) {
  loop_.Post([alive = std::weak_ptr(alive_), work = std::move(work)]() mutable {
    if (!alive.expired()) std::move(work)();
  });
}

}  // namespace weft
