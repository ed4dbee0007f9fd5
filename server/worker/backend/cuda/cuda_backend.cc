#include "server/worker/backend/cuda/cuda_backend.h"

#include "base/mapping.h"
#include "server/devices/cuda/slabs.h"
#include "server/worker/backend/cuda/machine.h"
#include "server/worker/backend/cuda/queue.h"

namespace weft::cuda {
namespace {

class HostSlab final : public MappedSlab {
 public:
  HostSlab(Mapping mapping, Pin pin) : mapping_(std::move(mapping)), pin_(std::move(pin)) {}
  char* address() const override { return mapping_.data(); }

 private:
  Mapping mapping_;
  Pin pin_;
};

class DeviceSlab final : public MappedSlab {
 public:
  explicit DeviceSlab(std::unique_ptr<DeviceMapping> mapping) : mapping_(std::move(mapping)) {}
  char* address() const override { return mapping_->data(); }

 private:
  std::unique_ptr<DeviceMapping> mapping_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(std::unique_ptr<Machine> machine) : machine_(std::move(machine)) {}

  absl::StatusOr<std::unique_ptr<MappedSlab>> Map(int slab, Place place, uint64_t bytes) override {
    const Gpu& gpu = machine_->At(place);
    if (place == Place::kHost) {
      WEFT_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Map(slab, bytes));
      WEFT_ASSIGN_OR_RETURN(Pin pin, PinMemory(gpu, mapping.data(), bytes));
      return std::make_unique<HostSlab>(std::move(mapping), std::move(pin));
    }
    WEFT_ASSIGN_OR_RETURN(const std::vector<const Gpu*> peers, machine_->PeersOf(gpu));
    WEFT_ASSIGN_OR_RETURN(auto mapping, DeviceMapping::Map(slab, bytes, gpu, peers));
    return std::make_unique<DeviceSlab>(std::move(mapping));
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

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(std::span<const int> ordinals) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Machine> machine, Machine::Open(ordinals));
  return std::make_unique<CudaBackend>(std::move(machine));
}

}  // namespace weft::cuda
