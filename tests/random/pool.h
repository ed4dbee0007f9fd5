// The data of a graph that is being generated, and a guess at what has a value so far.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tests/random/dense.h"
#include "tests/random/dice.h"
#include "tests/random/vocabulary.h"
#include "weft/v1/graph.pb.h"

namespace weft::test {

v1::Layout LayoutOf(Type type, const Index& shape);
// No piece has more than `piece_bytes`.
v1::Layout RandomLayout(Dice& dice, Type type, int rank, int64_t piece_bytes);
std::string RandomBytes(Dice& dice, const v1::Layout& layout);
v1::Scalar RandomElement(Dice& dice, const v1::Layout& layout);

struct Variable {
  std::string name;
  Type type = Type::kWord;
  v1::Layout layout;  // Of a bundle, that of each member.
  bool frozen = false;
};

// A variable, or one of its tiles.
struct Part {
  const Variable* variable = nullptr;
  Index tile;

  Index shape() const { return TileBox(variable->layout, tile).extents; }
  v1::DataRef ref() const;
  auto operator<=>(const Part& other) const {
    return std::tie(variable->name, tile) <=> std::tie(other.variable->name, other.tile);
  }
  bool operator==(const Part&) const = default;
};

class Pool {
 public:
  Pool(Dice& dice, v1::Graph& graph, int64_t piece_bytes)
      : dice_(dice), graph_(graph), piece_bytes_(piece_bytes) {}

  // Data that the caller has declared.
  void Offer(Variable variable, bool has_value);
  // Data of no value, which nothing else will pick.
  Part Private(Type type, const Index& shape);
  // The same of a CSR matrix: its name, and its three members.
  std::pair<std::string, std::vector<Part>> PrivateMatrix(int64_t rows, int64_t entries);
  const Variable& Declare(Type type, const v1::Layout& layout, bool needs_value, bool changed);

  // A piece that suits the slot and isn't among `others`; now and then one that lacks a value.
  Part Pick(const Slot& slot, const std::vector<Part>& others = {});
  // A piece or a whole tiled array, of any type that can be copied.
  Part PickForSlice(v1::Operand::Access access, std::optional<Type> type = {});
  std::vector<Part> Pieces(const Part& part) const;
  bool Suits(const Part& part, v1::Operand::Access access) const;
  void Wrote(const Part& part);

  const std::deque<Variable>& variables() const { return variables_; }
  std::set<Part>& with_value() { return with_value_; }

 private:
  Part Choose(const Slot& slot, bool whole, const std::vector<Part>& others);
  void DeclareArray(const Variable& variable, bool has_value);

  Dice& dice_;
  v1::Graph& graph_;
  const int64_t piece_bytes_;
  std::deque<Variable> variables_;
  std::deque<Variable> private_;
  std::set<Part> with_value_;
  std::set<Part> written_;  // On some path.
};

}  // namespace weft::test
