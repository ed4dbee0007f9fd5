#include "server/protocol/device_manager.h"

#include "server/protocol/archive.h"

namespace weft {

template struct Codec<ToKeeper>;
template struct Codec<KeeperAnswer>;

}  // namespace weft
