#include "server/devices/device_manager.h"

#include <fcntl.h>
#include <poll.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/mapping.h"
#include "base/subprocess.h"
#include "server/protocol/device_manager.h"

namespace weft {
namespace {

// Few enough for any limit on open files.
constexpr size_t kMaxLentSlabs = 128;
constexpr uint64_t kBytesAtOnce = 128 << 20;
constexpr uint64_t kPrefaultBytes = 1 << 20;
// A device manager that takes longer is stuck in the driver.
constexpr int kAnswerMilliseconds = 60'000;

bool Answers(const ChannelToDeviceManager& channel) {
  pollfd ready = {.fd = channel.fd(), .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&ready, 1, kAnswerMilliseconds)) > 0;
}

absl::Status StatusOf(const DeviceManagerAnswer& answer) {
  return {static_cast<absl::StatusCode>(answer.code), answer.message};
}

struct DeviceManagerProcess {
  Subprocess process;
  ChannelToDeviceManager channel;
  std::vector<DeviceFacts> devices;
};

absl::StatusOr<DeviceManagerProcess> Spawn(const std::string& program, const std::string& devices,
                                           const std::string& gpus = "") {
  WEFT_ASSIGN_OR_RETURN(auto ends, MakeSocketPair());
  Subprocess::Options options = {
      .argv = {program, "--channel", absl::StrCat(Subprocess::kFirstInherited)},
      .inherited = {ends.second.get()}};
  if (!devices.empty()) options.argv.push_back("--devices=" + devices);
  if (!gpus.empty()) options.argv.push_back("--gpus=" + gpus);
  WEFT_ASSIGN_OR_RETURN(Subprocess process, Subprocess::Spawn(options));
  ends.second = UniqueFd();
  ChannelToDeviceManager channel(std::move(ends.first));
  if (!Answers(channel)) {
    return absl::UnavailableError("the GPU is not ready: its driver gave no answer in a minute");
  }
  auto first = channel.ReceiveOne();
  if (!first.ok()) {
    process.Kill();
    return absl::InternalError(
        absl::StrCat("the device manager couldn't start: ", process.Wait().Describe()));
  }
  WEFT_RETURN_IF_ERROR(StatusOf(first->message));
  return DeviceManagerProcess{std::move(process), std::move(channel),
                              std::move(first->message.devices)};
}

class DeviceManagerClient final : public DeviceManager {
 public:
  DeviceManagerClient(std::string program, DeviceManagerProcess child)
      : program_(std::move(program)),
        devices_(child.devices),
        pid_(child.process.pid()),
        child_(std::move(child)) {}

  const std::vector<DeviceFacts>& devices() const override { return devices_; }
  int pid() const override { return pid_; }

  absl::StatusOr<UniqueFd> MakeSlab(Place place, uint64_t bytes) override {
    if (place == Place::kHost || !devices_.front().cuda) return MakeSealedMemfd("weft-slab", bytes);
    WEFT_ASSIGN_OR_RETURN(Answer answer, Ask([&](ChannelToDeviceManager& channel) {
                            return channel.Send(to_device_manager::MakeSlab{place, bytes});
                          }));
    return std::move(answer.fd);
  }

  absl::Status Copy(std::span<const Transfer> transfers) override {
    uint64_t copied = 0;  // Bytes of the first transfer that are done.
    while (!transfers.empty()) {
      std::vector<Side> slabs;
      std::map<int, uint32_t> numbers;
      const auto lend = [&](const Side& side) {
        const auto [entry, added] = numbers.try_emplace(side.slab, slabs.size());
        if (added) slabs.push_back(side);
        return entry->second;
      };
      to_device_manager::Copy copy;
      for (uint64_t room = kBytesAtOnce;
           !transfers.empty() && slabs.size() < kMaxLentSlabs && room > 0;) {
        const auto& [from, to, whole] = transfers.front();
        const uint64_t bytes = std::min(whole - copied, room);
        if (bytes > 0) {
          copy.ranges.push_back(
              {lend(from), lend(to), from.offset + copied, to.offset + copied, bytes});
          // Allocating the pages takes longer than the copy, so do it outside the device manager.
          if (to.place == Place::kHost && bytes >= kPrefaultBytes)
            fallocate(to.slab, 0, static_cast<off_t>(to.offset + copied),
                      static_cast<off_t>(bytes));
        }
        room -= bytes;
        copied += bytes;
        if (copied < whole) break;
        copied = 0;
        transfers = transfers.subspan(1);
      }
      WEFT_RETURN_IF_ERROR(
          Ask([&](ChannelToDeviceManager& channel) {
            for (const Side& slab : slabs) {
              channel.Queue(to_device_manager::LendSlab{slab.place, slab.slab_bytes}, slab.slab);
            }
            return channel.Send(copy);
          }).status());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<DeviceSurvey>> Survey(const SurveyRequest& request) override {
    WEFT_ASSIGN_OR_RETURN(
        Answer answer, Ask([&](ChannelToDeviceManager& channel) { return channel.Send(request); }));
    return std::move(answer.message.surveys);
  }

 private:
  using Answer = ChannelToDeviceManager::Received;

  // Every request can be repeated, so one that meets a dead device manager goes to its successor.
  absl::StatusOr<Answer> Ask(absl::FunctionRef<absl::Status(ChannelToDeviceManager&)> send) {
    // A ticket lock, because callers must be served in order of arrival and a mutex isn't fair.
    const uint64_t ticket = tickets_++;
    for (uint64_t served = served_; served != ticket; served = served_) served_.wait(served);
    const absl::Cleanup next = [this] {
      ++served_;
      served_.notify_all();
    };
    std::string ending;
    for (int attempt = 0; attempt < 2; ++attempt) {
      if (!child_) {
        WEFT_ASSIGN_OR_RETURN(child_,
                              Spawn(program_, DeviceList(devices_), KnownGpuList(devices_)));
        pid_ = child_->process.pid();
      }
      if (send(child_->channel).ok() && Answers(child_->channel)) {
        if (auto answer = child_->channel.ReceiveOne(); answer.ok()) {
          WEFT_RETURN_IF_ERROR(StatusOf(answer->message));
          return answer;
        }
      }
      child_->process.Kill();
      ending = child_->process.Wait().Describe();
      spdlog::warn("the device manager is gone ({}), and will be replaced", ending);
      child_.reset();
    }
    return absl::InternalError(absl::StrCat("the device manager died twice: ", ending));
  }

  const std::string program_;
  const std::vector<DeviceFacts> devices_;
  std::atomic<int> pid_;
  std::atomic<uint64_t> tickets_ = 0;
  std::atomic<uint64_t> served_ = 0;  // The holder of this ticket may use child_.
  std::optional<DeviceManagerProcess> child_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceManager>> DeviceManager::Start(
    const std::filesystem::path& program, const std::string& devices) {
  WEFT_ASSIGN_OR_RETURN(DeviceManagerProcess child, Spawn(program, devices));
  return std::make_unique<DeviceManagerClient>(program, std::move(child));
}

}  // namespace weft
