// Integer expressions, and the references to data that contain them.
#pragma once

#include <cstdint>
#include <string>

#include "client/jobfile/document.h"
#include "weft/v1/graph.pb.h"

namespace weft::client {

// Resolves the names in an expression. A method with the node `at` refuses an unknown name there.
class Names {
 public:
  virtual ~Names() = default;
  virtual int64_t ValueOf(const std::string& name, const Node& at) = 0;
  // Ignores the views of `data`.
  virtual v1::Layout LayoutOf(const v1::DataRef& data, const Node& at) = 0;
  virtual bool IsData(const std::string& name) const = 0;
  virtual bool IsParameter(const std::string& name) const = 0;  // Or the index of a running loop.
};

int64_t Evaluate(const Node& expression, Names& names);  // cdiv(x.extent(0), 16)
// Also takes parameters, running loops' indices and scalar data. What is known is worked out.
v1::Expression ParseExpression(const Node& expression, Names& names);
// The same, but a division with a remainder stays, so that a float parameter can refuse it.
v1::Expression ParseArgument(const Node& expression, Names& names);
v1::DataRef ParseDataRef(const Node& text, Names& names);  // A.tile(0, p + 1)[1:n, t].T

// Returns the layout of a reference with its views. Refuses one whose shape isn't known yet.
v1::Layout ViewedLayout(const v1::DataRef& data, const Node& at, Names& names);

// Returns the name at the front of the text if at most a tile index and views follow it, and else
// an empty string.
std::string LeadingDataName(const Node& text, const Names& names);

int64_t TileCount(const v1::Layout& layout, int dimension);

}  // namespace weft::client
