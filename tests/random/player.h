// Plays a scenario against a daemon, and holds all its answers against the model.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/connection.h"
#include "tests/random/scenario.h"

namespace weft::test {

// How often things happened that the scenarios are meant to bring about.
using Tally = std::map<std::string, int64_t>;

// The daemon must have no other client. An error's first line says what kind of fault it is.
absl::Status Play(client::Connection& connection, const Scenario& scenario, Tally& tally);

}  // namespace weft::test
