#include "server/worker/backend/cuda/calls/calls.h"

#include <utility>

#include "core/graph/error.h"
#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

std::unique_ptr<CallRecorder> Choose(const Gpu& gpu, const CallStep& step) {
  const CallSpec& spec = step.spec;
  switch (spec.routine) {
    case Routine::kSyrk:
      if (step.count > 1) return SyrkBatchRecorder(gpu, step);
      [[fallthrough]];
    case Routine::kGemm:
      return spec.k == 0 ? EmptyProductRecorder(gpu, step) : BlasRecorder(gpu, step);
    case Routine::kGemv:
      return ExtentOfX(spec) == 0 ? EmptyProductRecorder(gpu, step) : BlasRecorder(gpu, step);
    case Routine::kSpmv:
      return SpmvRecorder(gpu, step);
    case Routine::kTrsm:
      return BlasRecorder(gpu, step);
    case Routine::kPotrf:
      return step.count > 1 ? PotrfBatchRecorder(gpu, step) : PotrfRecorder(gpu, step);
    case Routine::kFft:
    case Routine::kIfft:
      return FftRecorder(gpu, step);
    case Routine::kSort:
      return SortRecorder(gpu, step);
    case Routine::kScan:
      return ScanRecorder(gpu, step);
  }
  std::unreachable();
}

}  // namespace

// The planner makes no step of a call whose result is empty.
absl::StatusOr<std::unique_ptr<Recorder>> MakeRecorder(const Gpu& gpu, const CallStep& step) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  std::unique_ptr<CallRecorder> recorder = Choose(gpu, step);
  WEFT_RETURN_IF_ERROR(recorder->Prepare());
  return recorder;
}

}  // namespace weft::cuda
