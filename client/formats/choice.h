#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::client {

// Says which array of a file that has several.
struct ArrayChoice {
  // Returns the position of the chosen name. With no key, a file's only array is chosen.
  absl::StatusOr<size_t> Among(const std::vector<std::string>& names,
                               const std::string& file) const;

  std::string key = {};        // The file must have it.
  std::string preferred = {};  // With no key, the name of the data that it is for.
};

}  // namespace weft::client
