#pragma once

#include <cstdint>
#include <string>

namespace weft {

// Limits what one job prints to kMaxPrintedBytes.
class PrintLimit {
 public:
  // Returns the part of the text that fits the limit. Where it truncates, it adds a line that says
  // so.
  std::string Pass(std::string text);

 private:
  uint64_t bytes_ = 0;
};

}  // namespace weft
