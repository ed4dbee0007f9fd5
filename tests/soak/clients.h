// The soak's clients, each a process.
#pragma once

#include <string_view>

#include "client/transport/connection.h"
#include "tests/random/player.h"
#include "tests/soak/board.h"

namespace weft::test {

// Plays scenarios until the board says to stop, and prints what each added to its record. At a
// fault it says why on stderr, and returns 1. A deaf client asks for much, reads none of it, and
// waits to be killed.
int RunClient(Board& board, int client);

// Adds what a client printed.
void AddPrinted(std::string_view printed, Record& record);

// Compiles nearly all that a tenant's clients will need.
void WarmKernelCache(uint64_t seed, int tenant, client::Connection& connection);

}  // namespace weft::test
