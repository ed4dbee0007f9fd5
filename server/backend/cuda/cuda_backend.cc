#include "server/backend/cuda/cuda_backend.h"

namespace weft::cuda {

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(std::span<const int>) {
  return absl::UnimplementedError("this build has no CUDA back end");
}

}  // namespace weft::cuda
