#include "client/jobfile/expression.h"

#include <limits>

#include "client/transport/array.h"
#include "tests/fuzz/fuzzer.h"

namespace weft::fuzz {
namespace {

using client::Node;

// The names a to d are the integers at which arithmetic goes wrong.
class EdgeNames final : public client::Names {
 public:
  int64_t ValueOf(const std::string& name, const Node& at) override {
    if (name == "a") return std::numeric_limits<int64_t>::max();
    if (name == "b") return std::numeric_limits<int64_t>::min();
    if (name == "c") return -1;
    if (name != "d") at.Refuse("unknown name");
    return 0;
  }

  v1::Layout LayoutOf(const v1::DataRef& data, const Node&) override {
    v1::Layout layout = client::MakeLayout(v1::F32, {5, data.name() == "empty" ? 0 : 7});
    if (data.name() == "A") {
      layout.add_tile(2);
      layout.add_tile(4);
    }
    return layout;
  }

  bool IsData(const std::string& name) const override { return name == "x" || name == "A"; }
  bool IsParameter(const std::string& name) const override { return name == "t"; }
};

void Read(auto read, std::string_view text) {
  const std::string file = "job.yaml";
  EdgeNames names;
  try {
    read(Node{.kind = Node::kScalar, .file = &file, .text = std::string(text)}, names);
  } catch (const client::Refusal&) {
  }
}

}  // namespace

void Try(std::string_view input) {
  Read(client::Evaluate, input);
  Read(client::ParseDataRef, input);
  Read(client::ParseArgument, input);
}

}  // namespace weft::fuzz
