#pragma once

#include <string_view>

namespace weft {

// A text file built into the program by embed_files. A NUL follows each view.
struct EmbeddedFile {
  std::string_view name;
  std::string_view content;
};

}  // namespace weft
