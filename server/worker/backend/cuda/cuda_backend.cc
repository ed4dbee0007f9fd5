#include "server/worker/backend/cuda/cuda_backend.h"

#include "base/mapping.h"
#include "server/devices/cuda/slabs.h"
#include "server/worker/backend/cuda/machine.h"
#include "server/worker/backend/cuda/queue.h"

namespace weft::cuda {
namespace {

struct HostSlab {
  Mapping mapping;
  Pin pin;  // Last, so that the memory is unpinned before it is unmapped.
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(std::unique_ptr<Machine> machine) : machine_(std::move(machine)) {}

  absl::StatusOr<MappedSlab> Map(int slab, Place place, uint64_t bytes) override {
    const Gpu& gpu = machine_->At(place);
    if (place == Place::kHost) {
      const auto host = std::make_shared<HostSlab>();
      WEFT_ASSIGN_OR_RETURN(host->mapping, Mapping::Map(slab, bytes));
      WEFT_ASSIGN_OR_RETURN(host->pin, PinMemory(gpu, host->mapping.data(), bytes));
      return MappedSlab(host, host->mapping.data());
    }
    WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<DeviceMapping> mapping,
                          DeviceMapping::Map(slab, bytes, gpu));
    for (const Gpu* peer : machine_->PeersOf(place))
      WEFT_RETURN_IF_ERROR(mapping->AllowAccess(*peer));
    return MappedSlab(mapping, mapping->data());
  }

  absl::StatusOr<std::unique_ptr<ExecutionQueue>> MakeQueue(
      std::shared_ptr<const Executable> executable) override {
    return cuda::MakeQueue(*machine_, std::move(executable));
  }

  int progress_fd() const override { return -1; }

 private:
  std::unique_ptr<Machine> machine_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(std::span<const KnownGpu> known) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Machine> machine, Machine::Open(known));
  return std::make_unique<CudaBackend>(std::move(machine));
}

}  // namespace weft::cuda
