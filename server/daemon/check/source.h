#pragma once

#include <memory>

#include "server/daemon/check/check.h"

namespace weft::check {

// Finds the modules and graphs that `message` names by id, and refuses it if it would be too large
// or too deep when inlined. This inlines nothing, so it takes time in proportion to the message.
absl::StatusOr<std::shared_ptr<const GraphSource>> Link(v1::Graph message, const Catalog& catalog);

}  // namespace weft::check
