// What kernels print. Both back ends send it to the worker's standard output.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "server/worker/backend/backend.h"

namespace weft {

// Whether any of the code can call printf.
bool MayPrint(const Executable& executable);

// Redirects standard output to memory for good. Text beyond `capacity` bytes is lost.
absl::Status KeepPrintedText(uint64_t capacity);
// Returns the text printed since the last call.
std::string TakePrintedText();

}  // namespace weft
