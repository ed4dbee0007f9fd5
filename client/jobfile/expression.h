// Integer expressions, and the references to data that contain them.
#pragma once

#include <cstdint>
#include <string>

#include "client/jobfile/document.h"
#include "weft/v1/graph.pb.h"

namespace weft::client {

// Resolves the names in an expression. Each method refuses an unknown name at the node `at`.
class Names {
 public:
  virtual ~Names() = default;
  virtual int64_t ValueOf(const std::string& name, const Node& at) = 0;
  virtual v1::Layout LayoutOf(const v1::DataRef& data, const Node& at) = 0;
};

int64_t Evaluate(const Node& expression, Names& names);    // cdiv(x.extent(0), 16)
v1::DataRef ParseDataRef(const Node& text, Names& names);  // A.tile(0, p + 1)
v1::Slice ParseSlice(const Node& text, Names& names);      // x[1:n, :]

// Returns the name at the front of the text if at most a tile index or a slice follows it, and else
// an empty string.
std::string LeadingDataName(const Node& text);

int64_t TileCount(const v1::Layout& layout, int dimension);

}  // namespace weft::client
