#include "core/graph/place.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace weft {

std::string PlaceName(Place place) {
  return place == Place::kHost ? "host" : absl::StrCat("device:", DeviceIndex(place));
}

std::optional<Place> ParsePlace(std::string_view name) {
  if (name == "host") return Place::kHost;
  int index = 0;
  if (absl::ConsumePrefix(&name, "device:") && absl::SimpleAtoi(name, &index) && index >= 0 &&
      index < kMaxDevices) {
    return Device(index);
  }
  return std::nullopt;
}

}  // namespace weft
