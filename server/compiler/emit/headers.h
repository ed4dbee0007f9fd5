// What becomes of the headers that a module includes and that aren't its own. Device code can use
// few of them, so the others are left out, as the host code that needs them is.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/compiler/source/device_code.h"
#include "server/protocol/toolchain.h"

namespace weft {

struct ForeignHeader {
  std::optional<std::string> directive;  // What follows the '#' in its place. Unset if it stays.
  bool is_unknown = false;               // It is left out, though Weft doesn't know what is in it.
};

// `include` is a header's name, with its quotes or angle brackets.
ForeignHeader TreatForeignHeader(const Token& include, Toolchain toolchain, const DeviceCode& code);

// Source that declares what the code uses of namespace std, whichever headers it includes.
std::string StandardLibraryFor(const DeviceCode& code, Toolchain toolchain);

// Returns the line that includes a prelude, or a header whose name is in angle brackets.
std::string IncludePrelude(std::string_view name);

}  // namespace weft
