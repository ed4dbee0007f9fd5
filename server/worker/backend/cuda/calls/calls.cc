#include "server/worker/backend/cuda/calls/calls.h"

#include "absl/container/flat_hash_map.h"
#include "core/graph/error.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

auto& Routines() {
  static auto& routines = *new absl::flat_hash_map<std::string_view, Routine::Make*>;
  return routines;
}

}  // namespace

Routine::Routine(std::string_view name, Make* make) { Routines()[name] = make; }

absl::StatusOr<std::unique_ptr<Recorder>> MakeRecorder(const Gpu& gpu, const CallStep& step) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  std::unique_ptr<CallRecorder> recorder = Routines().at(step.spec.name)(gpu, step);
  WEFT_RETURN_IF_ERROR(recorder->Prepare());
  return recorder;
}

}  // namespace weft::cuda
