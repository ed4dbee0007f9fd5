#include "tests/random/pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/transport/array.h"

namespace weft::test {

v1::Layout LayoutOf(Type type, const Index& shape) {
  v1::Layout layout = client::MakeLayout(v1::U32, {shape.begin(), shape.end()});
  if (type == Type::kByte) layout.set_dtype(v1::U8);
  if (type == Type::kFloat) layout.set_dtype(v1::F32);
  if (type == Type::kIndex) layout.set_dtype(v1::I32);
  if (type == Type::kComplex) layout.set_dtype(v1::C64);
  if (type == Type::kAffine) {
    layout.set_dtype(v1::STRUCT);
    layout.set_struct_name("Affine");
    layout.set_struct_bytes(8);
  }
  return layout;
}

v1::Layout RandomLayout(Dice& dice, Type type, int rank, int64_t piece_bytes) {
  const int64_t most = piece_bytes / client::ElementBytes(LayoutOf(type, {}));
  Index shape(rank);
  for (int64_t& extent : shape) extent = dice.Between(1, 6);
  while (Volume(shape) > most) dice.Among(shape) = 1;
  if (rank > 0 && dice.OneIn(2)) {
    int64_t& extent = dice.Among(shape);
    extent *= dice.Between(1, most / Volume(shape));
  }
  if (rank > 0 && dice.OneIn(25)) dice.Among(shape) = 0;
  v1::Layout layout = LayoutOf(type, shape);
  if (rank == 0 || Volume(shape) == 0 || type == Type::kPair || !dice.OneIn(3)) return layout;
  for (int d = 0; d < rank; ++d) {
    const int64_t tiles = dice.Between(1, rank > 2 ? 2 : 6 / rank);
    layout.add_tile(shape[d]);
    layout.set_shape(d, shape[d] * (tiles - 1) + dice.Between(1, shape[d]));
  }
  return layout;
}

std::string RandomBytes(Dice& dice, const v1::Layout& layout) {
  std::string bytes(client::TotalBytes(layout).value(), '\0');
  for (char& byte : bytes) byte = static_cast<char>(dice.Bits());
  return bytes;
}

v1::Scalar RandomElement(Dice& dice, const v1::Layout& layout) {
  v1::Layout element = layout;
  element.clear_shape();
  v1::Scalar scalar;
  // Small numbers, 0 above all, are set in other ways than most.
  if (layout.dtype() != v1::STRUCT && dice.OneIn(2)) {
    scalar.set_integer(dice.Between(0, 3));
  } else {
    scalar.set_raw(RandomBytes(dice, element));
  }
  return scalar;
}

v1::DataRef Part::ref() const {
  v1::DataRef ref;
  ref.set_name(variable->name);
  ref.mutable_tile()->Assign(tile.begin(), tile.end());
  return ref;
}

void Pool::Offer(Variable variable, bool has_value) {
  const Variable& offered = variables_.emplace_back(std::move(variable));
  if (has_value) Wrote({&offered});
}

Part Pool::Private(Type type, const Index& shape) {
  private_.push_back({absl::StrCat("t", private_.size()), type, LayoutOf(type, shape)});
  DeclareArray(private_.back(), /*has_value=*/false);
  return {&private_.back()};
}

std::pair<std::string, std::vector<Part>> Pool::PrivateMatrix(int64_t rows, int64_t entries) {
  v1::Data bundle;
  bundle.set_name(absl::StrCat("t", private_.size()));
  std::vector<Part> members;
  const auto add = [&](const char* member, Type type, int64_t count) {
    private_.push_back({absl::StrCat(bundle.name(), ".", member), type, LayoutOf(type, {count})});
    DeclareArray(private_.back(), /*has_value=*/false);
    members.push_back({&private_.back()});
    bundle.mutable_bundle()->add_members(member);
  };
  add("row_start", Type::kIndex, rows + 1);
  add("column", Type::kIndex, entries);
  add("value", Type::kFloat, entries);
  *graph_.add_data() = bundle;
  return {bundle.name(), members};
}

void Pool::DeclareArray(const Variable& variable, bool has_value) {
  v1::Data& data = *graph_.add_data();
  data.set_name(variable.name);
  *data.mutable_layout() = variable.layout;
  data.set_frozen(variable.frozen);
  if (!has_value) return;
  if (dice_.OneIn(3)) {
    *data.mutable_fill() = RandomElement(dice_, variable.layout);
  } else {
    data.set_values(RandomBytes(dice_, variable.layout));
  }
}

const Variable& Pool::Declare(Type type, const v1::Layout& layout, bool needs_value, bool changed) {
  const std::string name = absl::StrCat("v", graph_.data_size());
  const bool has_value = needs_value || dice_.OneIn(3);
  if (type == Type::kPair) {
    v1::Data bundle;
    bundle.set_name(name);
    for (const char* member : {"a", "b"}) {
      Offer({absl::StrCat(name, ".", member), Type::kWord, layout}, /*has_value=*/true);
      DeclareArray(variables_.back(), /*has_value=*/true);
      bundle.mutable_bundle()->add_members(member);
    }
    *graph_.add_data() = bundle;
    Offer({name, type, layout}, /*has_value=*/true);
  } else {
    Offer({name, type, layout, /*frozen=*/has_value && !changed && dice_.OneIn(5)}, has_value);
    DeclareArray(variables_.back(), has_value);
  }
  return variables_.back();
}

std::vector<Part> Pool::Pieces(const Part& part) const {
  if (!part.tile.empty()) return {part};
  std::vector<Part> pieces;
  for (const Index& tile : TilesOf(part.variable->layout)) pieces.push_back({part.variable, tile});
  return pieces;
}

bool Pool::Suits(const Part& part, v1::Operand::Access access) const {
  if (access != v1::Operand::READ && part.variable->frozen) return false;
  return access == v1::Operand::WRITE || std::ranges::all_of(Pieces(part), [&](const Part& piece) {
           return with_value_.contains(piece) ||
                  (access == v1::Operand::REDUCE && !written_.contains(piece));
         });
}

void Pool::Wrote(const Part& part) {
  for (const Part& piece : Pieces(part)) {
    with_value_.insert(piece);
    written_.insert(piece);
  }
}

Part Pool::Choose(const Slot& slot, bool whole, const std::vector<Part>& others) {
  const bool changed = slot.access != v1::Operand::READ;
  const bool careless = dice_.OneIn(60);
  const auto suits = [&](const Part& part) {
    // A bundle's members have its name in front of theirs.
    const auto overlaps = [&](const Part& other) {
      return other == part || other.variable->name.starts_with(part.variable->name + ".") ||
             part.variable->name.starts_with(other.variable->name + ".");
    };
    return Suits(part, careless && changed ? v1::Operand::WRITE : slot.access) &&
           std::ranges::none_of(others, overlaps);
  };
  std::vector<std::vector<Part>> choices;
  for (const Variable& variable : variables_) {
    if (variable.type != slot.type) continue;
    if (slot.rank != kAnyRank && slot.rank != variable.layout.shape_size()) continue;
    std::vector<Part> parts = whole ? std::vector<Part>{{&variable}} : Pieces({&variable});
    std::erase_if(parts, std::not_fn(suits));
    if (!parts.empty()) choices.push_back(std::move(parts));
  }
  if (!choices.empty() && !dice_.OneIn(4 + 4 * choices.size()))
    return dice_.Among(dice_.Among(choices));

  const int rank = slot.rank != kAnyRank        ? slot.rank
                   : slot.type == Type::kByte   ? 2
                   : slot.type == Type::kAffine ? dice_.Between(0, 1)
                                                : dice_.Between(0, 4);
  const Part fresh{&Declare(slot.type, RandomLayout(dice_, slot.type, rank, piece_bytes_),
                            !changed || slot.access == v1::Operand::UPDATE, changed)};
  const std::vector<Part> pieces = Pieces(fresh);
  return whole ? fresh : dice_.Among(pieces);
}

Part Pool::Pick(const Slot& slot, const std::vector<Part>& others) {
  return Choose(slot, /*whole=*/false, others);
}

Part Pool::PickForSlice(v1::Operand::Access access, std::optional<Type> type) {
  if (!type) type = dice_.OneIn(4) ? dice_.Among({Type::kByte, Type::kAffine}) : Type::kWord;
  return Choose({.type = *type, .access = access}, /*whole=*/!dice_.OneIn(4), {});
}

}  // namespace weft::test
