#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/jobfile/document.h"
#include "client/jobfile/expression.h"
#include "client/jobfile/loading.h"

namespace weft::client {

// The names of one graph: its sizes, parameters and data, and the variables of the open loops.
// Sizes and data may refer to each other in any order, so each is read when it is first needed.
class Scope final : public Names {
 public:
  struct Variable {
    std::string name;
    std::optional<int64_t> value;  // A for variable has one; the index of a running loop doesn't.
  };

  // Adds the sizes, parameters and data to `graph`.
  Scope(Loading& loading, const File& file, const Node& root, const Overrides& overrides,
        v1::Graph& graph);

  int64_t ValueOf(const std::string& name, const Node& at) override;
  v1::Layout LayoutOf(const v1::DataRef& data, const Node& at) override;

  // Checks that the data, and its tile, exist.
  v1::DataRef Data(const Node& text);
  void AddOutput(const Node& name);
  // Tells a child graph the layouts of `data` and its members, which it calls `name`.
  void Lend(const v1::DataRef& data, const std::string& name, const Node& at, Overrides& child);

  bool IsData(const std::string& name) const override { return data_.contains(name); }
  bool IsArray(const std::string& name) const;     // Not a token or a bundle.
  bool IsMatrix(const std::string& name) const;    // Read with `format: csr`.
  bool IsConstant(const std::string& name) const;  // A size or a for variable.
  bool IsParameter(const std::string& name) const override;
  [[noreturn]] void RefuseUnknown(std::string_view what, const std::string& name,
                                  const Node& at) const;
  // Returns a layout with no dtype if only the daemon knows the data's type.
  v1::Layout KnownType(const std::string& data) const;

  void OpenLoop(const Node& name, std::optional<int64_t> value);
  void CloseLoop() { variables_.pop_back(); }
  std::vector<Variable>& variables() { return variables_; }

  Loading& loading() { return loading_; }
  const File& file() const { return file_; }

 private:
  enum class Progress : uint8_t { kUnread, kReading, kRead };
  struct Size {
    const Node* name;
    const Node* node;
    Progress progress = Progress::kUnread;
    int64_t value = 0;
  };
  struct Declared {
    const Node* name;
    const Node* node;  // Null for a member that a matrix makes.
    v1::Data* data;
    Progress progress = Progress::kUnread;
    std::optional<v1::Layout> layout;  // Also a matrix's. Stored data's is fetched when needed.
    const Node* stored = nullptr;
    Declared* matrix = nullptr;
    bool is_output = false;
  };

  void Claim(const Node& name);
  void Declare(const std::string& name, const Node& key, const Node& node);
  void CheckOverrides() const;
  void ReadParameter(const Node& name, const Node& node);
  int64_t Read(Size& size);
  void Read(Declared& declared);
  void Enter(Progress& progress, const Node& name);
  Declared& Find(const std::string& name, const Node& at);

  // In data.cc.
  void ReadDeclaration(Declared& declared);
  v1::Layout ReadStatedLayout(const Node& node);
  void ReadTile(const Node& node, v1::Layout& layout);
  void ReadMatrix(Declared& declared, const File& file, const Node& at);
  bool TakeBoundMatrix(Declared& declared);

  Loading& loading_;
  const File& file_;
  const Overrides& overrides_;
  v1::Graph& graph_;
  std::map<std::string, const Node*> claimed_;
  std::map<std::string, Size> sizes_;
  std::map<std::string, v1::DType> parameters_;
  std::map<std::string, Declared> data_;
  std::vector<Variable> variables_;
  int depth_ = 0;  // How many sizes and data are being read, one within another.
};

}  // namespace weft::client
