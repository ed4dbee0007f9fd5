#include "server/protocol/worker_channels.h"

#include "server/protocol/archive.h"

namespace weft {

template struct Codec<ToWorker>;
template struct Codec<FromWorker>;

}  // namespace weft
