#include "server/keeper/protocol.h"

#include "server/base/archive.h"

namespace weft {

template struct Codec<ToKeeper>;
template struct Codec<KeeperAnswer>;

}  // namespace weft
