#include "server/worker/backend/cpu/calls/calls.h"

#include <cblas.h>

#include <mutex>
#include <new>

#include "absl/container/flat_hash_map.h"
#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cpu/calls/routines.h"

namespace weft::cpu {
namespace {

auto& Routines() {
  static auto& routines = *new absl::flat_hash_map<std::string_view, Routine::Run*>;
  return routines;
}

}  // namespace

Routine::Routine(std::string_view name, Run* run) { Routines()[name] = run; }

std::complex<double> Call::alpha() const { return FactorValue(spec.dtype, factors[0]); }
std::complex<double> Call::beta() const { return FactorValue(spec.dtype, factors[1]); }

absl::Status RunCall(const CallStep& step, const CallAddresses& addresses) {
  // Steps already run side by side on oneTBB's threads, and would queue for OpenBLAS's one pool.
  static std::once_flag once;
  std::call_once(once, openblas_set_num_threads, 1);
  if (!HasResult(step)) return absl::OkStatus();
  std::vector<const void*> factors = addresses.factors;
  for (const std::string& factor : step.constant_factors) factors.push_back(factor.data());
  try {
    return Routines().at(step.spec.name)({step, step.spec, addresses.operands, factors});
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the host has too little memory for the call's workspace");
  }
}

}  // namespace weft::cpu
