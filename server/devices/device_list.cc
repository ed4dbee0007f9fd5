#include "server/devices/device_list.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/graph/place.h"

namespace weft {

absl::StatusOr<DeviceChoice> ParseDevices(std::string_view list) {
  if (absl::AsciiStrToLower(absl::StripAsciiWhitespace(list)) == "cuda") {
    return DeviceChoice{.cuda = true};
  }
  DeviceChoice choice;
  for (const std::string_view word : absl::StrSplit(list, ',')) {
    const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(word));
    std::string_view number = name;
    int ordinal = 0;
    const bool cuda =
        absl::ConsumePrefix(&number, "cuda:") && absl::SimpleAtoi(number, &ordinal) && ordinal >= 0;
    if (!cuda && name != "cpu") {
      return absl::InvalidArgumentError(
          absl::StrCat("--devices: \"", absl::CHexEscape(word),
                       "\" is not a device\n  give cuda for every GPU, or a list such as "
                       "cuda:0,cuda:1 or cpu,cpu"));
    }
    if (!choice.ordinals.empty() && cuda != choice.cuda) {
      return absl::InvalidArgumentError(
          "--devices mixes cpu and cuda devices\n"
          "  list one kind; beside GPUs, a task runs on the CPU with `place: host`");
    }
    if (choice.ordinals.size() == kMaxDevices) {
      return absl::InvalidArgumentError(
          absl::StrCat("--devices lists more than ", kMaxDevices, " devices"));
    }
    choice.cuda = cuda;
    choice.ordinals.push_back(ordinal);
  }
  return choice;
}

std::string KnownGpuList(std::span<const DeviceFacts> devices) {
  if (!devices.front().cuda) return "";
  return absl::StrJoin(devices, ",", [](std::string* out, const DeviceFacts& device) {
    absl::StrAppend(out, absl::BytesToHexString(device.gpu.uuid), ":", device.gpu.peers);
  });
}

absl::StatusOr<std::vector<KnownGpu>> ParseKnownGpus(std::string_view list) {
  std::vector<KnownGpu> gpus;
  for (const std::string_view word : absl::StrSplit(list, ',')) {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(word, ':');
    KnownGpu& gpu = gpus.emplace_back();
    if (!absl::HexStringToBytes(parts.first, &gpu.uuid) ||
        !absl::SimpleAtoi(parts.second, &gpu.peers)) {
      return absl::InvalidArgumentError("--gpus is not a list of UUID:PEERS");
    }
  }
  return gpus;
}

std::string DeviceList(std::span<const DeviceFacts> devices) {
  return absl::StrJoin(devices, ",", [](std::string* out, const DeviceFacts& device) {
    absl::StrAppend(out, device.cuda ? absl::StrCat("cuda:", device.ordinal) : "cpu");
  });
}

}  // namespace weft
