#include "server/protocol/device_manager.h"

#include "server/protocol/archive.h"

namespace weft {

template struct Codec<ToDeviceManager>;
template struct Codec<DeviceManagerAnswer>;

}  // namespace weft
