#pragma once

#include <cstdint>
#include <string>

namespace weft {

// Limits what one job prints to kMaxPrintedBytes.
class PrintLimit {
 public:
  // Returns as much of the text as fits the limit. If it truncates, it adds a line that says so.
  std::string Pass(std::string text);

 private:
  uint64_t bytes_ = 0;
};

}  // namespace weft
