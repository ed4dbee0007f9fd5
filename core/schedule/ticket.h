#pragma once

#include <cstdint>

namespace weft {

// One attempt to run a job or a transfer. Tickets ascend in the order of dispatch; a job that is
// planned again gets a new one.
enum class Ticket : uint64_t {};

}  // namespace weft
