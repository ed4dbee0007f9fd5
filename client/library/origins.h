// Where a program made its unnamed data, for errors.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "weft/types.h"

namespace weft::inline library::detail {

// While it lives, WithOrigins knows the data.
class Origin {
 public:
  Origin(uint64_t id, Here here);
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  ~Origin();

 private:
  friend std::string WithOrigins(std::string_view message);

  const uint64_t id_;
  const Here here_;
};

// Replaces the daemon's names for unnamed data, "data_9" and "#9", with the line that made it.
std::string WithOrigins(std::string_view message);

}  // namespace weft::inline library::detail
