#pragma once

#include "client/formats/file.h"
#include "client/jobfile/document.h"
#include "weft/v1/graph.pb.h"

namespace weft::client {

// One entry of `modules`, with the headers that it includes from beside it or under `include`.
v1::Module ReadModule(const Node& node, const File& job);

}  // namespace weft::client
