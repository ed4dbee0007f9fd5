#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/graph/ids.h"

namespace weft {

// The host or a device. Number(place) indexes lists of places: the host is 0 and device N is N + 1.
enum class Place : uint8_t { kHost = 0 };

constexpr int kMaxDevices = 31;

constexpr Place Device(int index) { return static_cast<Place>(index + 1); }
constexpr int DeviceIndex(Place place) { return Number(place) - 1; }

std::string PlaceName(Place place);
std::optional<Place> ParsePlace(std::string_view name);

}  // namespace weft
