#include "server/worker/backend/cpu/cpu_backend.h"

#include <sys/eventfd.h>

#include <cerrno>

#include "base/mapping.h"
#include "server/worker/backend/cpu/queue.h"

namespace weft::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(UniqueFd progress) : progress_(std::move(progress)) {}

  absl::StatusOr<MappedSlab> Map(int slab, Place, uint64_t bytes) override {
    WEFT_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Map(slab, bytes));
    const auto owner = std::make_shared<Mapping>(std::move(mapping));
    return MappedSlab(owner, owner->data());
  }

  absl::StatusOr<std::unique_ptr<ExecutionQueue>> MakeQueue(
      std::shared_ptr<const Executable> executable) override {
    return cpu::MakeQueue(std::move(executable), progress_.get());
  }

  int progress_fd() const override { return progress_.get(); }

 private:
  UniqueFd progress_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend() {
  UniqueFd progress(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!progress.valid()) return absl::ErrnoToStatus(errno, "can't make an eventfd");
  return std::make_unique<CpuBackend>(std::move(progress));
}

}  // namespace weft::cpu
