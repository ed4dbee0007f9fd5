#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/footprint/footprint.h"

namespace weft {

// Most tasks of a long graph differ from an earlier one only in their operands, or in numbers that
// no address depends on.
class KnownFootprints {
 public:
  // The result lasts until the next call.
  const std::vector<Footprint>& Of(const Summary& summary, const Launch& launch);

 private:
  absl::flat_hash_map<const Summary*, std::vector<std::pair<size_t, size_t>>> arguments_read_;
  absl::flat_hash_map<std::string, std::vector<Footprint>> known_;
  std::string key_;
};

}  // namespace weft
