// weft-keeper: finds the devices, and makes and copies slabs outside of jobs, for weftd.
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/prctl.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/devices/cuda/driver.h"
#include "server/devices/device_list.h"
#include "server/devices/memory.h"

namespace weft {
namespace {

using LentSlab = DeviceMemories::LentSlab;

// Each restart holds up the devices that are well.
constexpr absl::Duration kTimeBetweenRestarts = absl::Minutes(1);

absl::StatusOr<std::unique_ptr<DeviceMemories>> Reopen(const std::string& gpus) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<KnownGpu> known, ParseKnownGpus(gpus));
  return ReopenGpuMemories(known);
}

absl::StatusOr<std::unique_ptr<DeviceMemories>> Open(const std::string& devices) {
  DeviceChoice choice = {.cuda = true};
  if (!devices.empty()) {
    WEFT_ASSIGN_OR_RETURN(choice, ParseDevices(devices));
  }
  if (!choice.cuda) return OpenCpuMemories(choice.ordinals.size());
  auto gpus = OpenGpuMemories(choice.ordinals);
  if (gpus.ok() || absl::IsInvalidArgument(gpus.status())) return gpus;
  if (devices.empty() && absl::IsNotFound(gpus.status())) return OpenCpuMemories(1);
  if (cuda::IsTransient(gpus.status())) {
    return absl::UnavailableError(absl::StrCat(
        "the GPU is not ready: ", gpus.status().message(),
        "\n  see nvidia-smi, and on a machine with NVSwitch whether Fabric Manager runs"));
  }
  return absl::InvalidArgumentError(absl::StrCat("can't use the GPU: ", gpus.status().message(),
                                                 "\n  to run on the CPU, pass --devices cpu"));
}

absl::Status Copy(DeviceMemories& memories, const std::vector<LentSlab>& slabs,
                  const to_device_manager::Copy& copy) {
  for (const auto& range : copy.ranges) {
    const LentSlab& from = slabs.at(range.from_slab);
    const LentSlab& to = slabs.at(range.to_slab);
    if (range.from_offset + range.bytes > from.bytes || range.to_offset + range.bytes > to.bytes) {
      return absl::InvalidArgumentError("a copy must lie within its slabs");
    }
  }
  return memories.Copy(slabs, copy.ranges);
}

DeviceManagerAnswer AnswerOf(const absl::Status& status) {
  return {.code = static_cast<int32_t>(status.code()), .message = std::string(status.message())};
}

absl::Status Serve(const std::string& devices, const std::string& gpus,
                   DeviceManagerChannel& channel) {
  const absl::Time started = absl::Now();
  const auto opened = gpus.empty() ? Open(devices) : Reopen(gpus);
  if (!opened.ok()) return channel.Send(AnswerOf(opened.status()));
  DeviceMemories& memories = **opened;
  WEFT_RETURN_IF_ERROR(channel.Send({.devices = memories.Facts()}));

  std::vector<LentSlab> lent;
  while (true) {
    WEFT_ASSIGN_OR_RETURN(DeviceManagerChannel::Received request, channel.ReceiveOne());
    if (const auto* slab = std::get_if<to_device_manager::LendSlab>(&request.message)) {
      lent.push_back({slab->place, slab->bytes, std::move(request.fd)});
      continue;
    }
    if (const auto* survey = std::get_if<SurveyRequest>(&request.message)) {
      const std::vector<DeviceSurvey> surveys = memories.Survey(*survey);
      WEFT_RETURN_IF_ERROR(channel.Send({.surveys = surveys}));
      // Exit after a fault, since a device that recovers may work only with a new context.
      const auto is_well = [](const DeviceSurvey& device) { return device.fault.empty(); };
      const auto unwell = std::ranges::find_if_not(surveys, is_well);
      const bool may_restart =
          std::ranges::none_of(surveys, is_well) || absl::Now() - started > kTimeBetweenRestarts;
      if (unwell != surveys.end() && may_restart) return absl::AbortedError(unwell->fault);
      continue;
    }
    absl::StatusOr<UniqueFd> result = UniqueFd();
    if (const auto* make = std::get_if<to_device_manager::MakeSlab>(&request.message)) {
      result = memories.MakeSlab(make->place, make->bytes);
    } else if (const absl::Status status = Copy(memories, std::exchange(lent, {}),
                                                std::get<to_device_manager::Copy>(request.message));
               !status.ok()) {
      result = status;
    }
    // A poisoned device manager ends, so that weftd starts another.
    if (absl::IsAborted(result.status())) return result.status();
    WEFT_RETURN_IF_ERROR(channel.Send(AnswerOf(result.status()), result.ok() ? result->get() : -1));
  }
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  prctl(PR_SET_DUMPABLE, 0);  // It sees every tenant's slabs.
  CLI::App app("Looks after device memory. weftd starts it.");
  std::string devices;
  std::string gpus;
  int socket = -1;
  app.add_option("--devices", devices, "Such as cuda:0,cuda:1 or cpu; by default every GPU");
  app.add_option("--gpus", gpus, "The GPUs that an earlier device manager found");
  app.add_option("--channel", socket, "The descriptor of the socket to weftd")->required();
  CLI11_PARSE(app, argc, argv);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("device manager"));

  weft::DeviceManagerChannel channel{weft::UniqueFd(socket)};
  const absl::Status status = weft::Serve(devices, gpus, channel);
  if (status.ok() || absl::IsUnavailable(status)) return 0;
  spdlog::error("{}", status.message());
  return 1;
}
