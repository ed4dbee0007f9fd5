#pragma once

#include "client/formats/file.h"
#include "client/jobfile/document.h"
#include "weft/v1/graph.pb.h"

namespace weft::client {

// Reads one entry of `modules`, with the headers that the module includes from its own directory or
// from those under `include`. Throws a Refusal on an error.
v1::Module ReadModule(const Node& node, const File& job);

}  // namespace weft::client
