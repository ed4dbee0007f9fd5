#pragma once

#include <cstdint>
#include <string>

namespace weft {

// Holds what one job prints to kMaxPrintedBytes.
class PrintLimit {
 public:
  // What of the text may go on, perhaps nothing. Where it cuts, it adds a line that says so.
  std::string Pass(std::string text);

 private:
  uint64_t bytes_ = 0;
};

}  // namespace weft
