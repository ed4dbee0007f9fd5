#include "server/worker/backend/cpu/calls/calls.h"

#include <new>

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cpu/calls/routines.h"

namespace weft::cpu {
namespace {

double Factor(const CallStep& step, const CallAddresses& addresses, size_t index, double absent) {
  if (index >= step.constant_factors.size() + addresses.factors.size()) return absent;
  const void* bytes =
      addresses.factors.empty() ? step.constant_factors[index].data() : addresses.factors[index];
  return FactorValue(step.spec.dtype, bytes);
}

absl::Status Run(const Call& call) {
  switch (call.spec.routine) {
    case Routine::kGemm:
    case Routine::kGemv:
    case Routine::kSyrk:
    case Routine::kTrsm:
    case Routine::kPotrf:
      return RunDense(call);
    case Routine::kSpmv:
      return RunSpmv(call);
    case Routine::kFft:
    case Routine::kIfft:
      RunFft(call);
      break;
    case Routine::kSort:
      RunSort(call);
      break;
    case Routine::kScan:
      RunScan(call);
      break;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunCall(const CallStep& step, const CallAddresses& addresses) {
  try {
    return Run({.spec = step.spec,
                .operands = addresses.operands,
                .alpha = Factor(step, addresses, 0, 1),
                .beta = Factor(step, addresses, 1, 0)});
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the host has too little memory for the call's workspace");
  }
}

}  // namespace weft::cpu
