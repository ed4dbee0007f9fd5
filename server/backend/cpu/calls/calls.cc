#include "server/backend/cpu/calls/calls.h"

namespace weft::cpu {

absl::Status RunCall(const CallStep&, const CallAddresses&) {
  return absl::UnimplementedError("this build has no library calls");
}

}  // namespace weft::cpu
