#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "server/daemon/rpc/authenticator.h"

namespace weft::local {

// Listens on a side socket next to each of the daemon's Unix sockets, where clients fetch
// descriptors and open ring channels. Destroying the result breaks the calls that are on rings.
absl::StatusOr<std::shared_ptr<void>> StartSideSockets(api::Authenticator& authenticator,
                                                       const std::vector<std::string>& grpc_sockets,
                                                       mode_t mode);

}  // namespace weft::local
