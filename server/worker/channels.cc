#include "server/worker/channels.h"

#include "server/base/archive.h"

namespace weft {

template struct Codec<ToWorker>;
template struct Codec<FromWorker>;

}  // namespace weft
