#include "server/worker/backend/cuda/queue_stream.h"

#include "core/graph/error.h"

namespace weft::cuda {

absl::StatusOr<CUstream> QueueStream::On(const Gpu& gpu) {
  CUevent earlier = nullptr;
  if (&gpu != current_ && !streams_.empty()) {
    WEFT_ASSIGN_OR_RETURN(earlier, RecordEnd());
  }
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  GpuStream& own = streams_[&gpu];
  if (own.stream == nullptr) {
    WEFT_ASSIGN_OR_RETURN(own.event, MakeEvent(gpu));
    WEFT_ASSIGN_OR_RETURN(own.stream, MakeStream(gpu));
  }
  if (earlier != nullptr) {
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuStreamWaitEvent, own.stream.get(), earlier, 0));
  }
  current_ = &gpu;
  return own.stream.get();
}

absl::StatusOr<CUevent> QueueStream::RecordEnd() {
  WEFT_ASSIGN_OR_RETURN(const CUstream stream, Anywhere());
  const CUevent event = streams_[current_].event.get();
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuEventRecord, event, stream));
  return event;
}

absl::Status QueueStream::WaitFor(QueueStream& other) {
  WEFT_ASSIGN_OR_RETURN(const CUevent event, other.RecordEnd());
  WEFT_ASSIGN_OR_RETURN(const CUstream stream, Anywhere());
  return WEFT_CU(cuStreamWaitEvent, stream, event, 0);
}

absl::Status QueueStream::Check() {
  for (const auto& [gpu, own] : streams_) {
    if (own.stream == nullptr) continue;
    const CUresult result = driver().cuStreamQuery(own.stream.get());
    if (result != CUDA_ERROR_NOT_READY) WEFT_RETURN_IF_ERROR(ToStatus(result, "cuStreamQuery"));
  }
  return absl::OkStatus();
}

}  // namespace weft::cuda
