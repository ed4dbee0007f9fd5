#include <unistd.h>

#include <cstring>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "base/mapping.h"
#include "server/devices/memory.h"

namespace weft {
namespace {

// Excludes slabs, which are shared memory.
std::optional<uint64_t> PrivateBytes(int pid) {
  uint64_t size = 0;
  uint64_t resident = 0;
  uint64_t shared = 0;
  if (!(std::ifstream(absl::StrCat("/proc/", pid, "/statm")) >> size >> resident >> shared))
    return std::nullopt;
  return (resident - shared) * sysconf(_SC_PAGESIZE);
}

class CpuMemories final : public DeviceMemories {
 public:
  explicit CpuMemories(int count) : count_(count) {}

  std::vector<DeviceFacts> Facts() const override {
    const uint64_t page = sysconf(_SC_PAGESIZE);
    return std::vector<DeviceFacts>(
        count_, {.name = "cpu", .free_bytes = page * sysconf(_SC_PHYS_PAGES), .granularity = page});
  }

  absl::StatusOr<UniqueFd> MakeSlab(Place, uint64_t bytes) override {
    return MakeSealedMemfd("weft-slab", bytes);
  }

  absl::Status Copy(std::span<const LentSlab> slabs,
                    std::span<const to_device_manager::Copy::Range> ranges) override {
    std::vector<Mapping> mappings(slabs.size());
    for (size_t i = 0; i < slabs.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(mappings[i], Mapping::Map(slabs[i].fd.get(), slabs[i].bytes));
    }
    for (const auto& range : ranges) {
      std::memcpy(mappings[range.to_slab].data() + range.to_offset,
                  mappings[range.from_slab].data() + range.from_offset, range.bytes);
    }
    return absl::OkStatus();
  }

  std::vector<DeviceSurvey> Survey(const SurveyRequest& request) override {
    const uint64_t bytes = Facts().front().free_bytes;
    DeviceSurvey survey{.total_bytes = bytes, .free_bytes = bytes};
    for (const int pid : request.workers) survey.worker_bytes.push_back(PrivateBytes(pid));
    return std::vector<DeviceSurvey>(count_, survey);
  }

 private:
  int count_;
};

}  // namespace

std::unique_ptr<DeviceMemories> OpenCpuMemories(int count) {
  return std::make_unique<CpuMemories>(count);
}

}  // namespace weft
