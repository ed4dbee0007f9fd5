#include "core/footprint/conflicts.h"

#include <algorithm>

namespace weft {
namespace {

using Kind = MemoryUse::Kind;
using Sharing = Pointer::Sharing;

// This bounds the time that a task takes. Beyond it, a conflict isn't certain.
constexpr int kMaxPairs = 1024;

// The points of two regions side by side, at which their accesses overlap.
class Pair {
 public:
  Pair(const Region& first, const Region& second) : points_(first.points) {
    for (size_t at = 0; at < second.variables.size(); ++at) {
      const Case::Variable& variable = second.variables[at];
      const auto twin = std::ranges::find_if(first.variables, [&](const Case::Variable& other) {
        return other.kind == Case::Variable::Kind::kArgument && variable.kind == other.kind &&
               variable.at == other.at;
      });
      const auto [least, most] = second.points.BoundsOf(at);
      const std::optional<size_t> number =
          twin != first.variables.end()
              ? twin - first.variables.begin()
              : points_.AddVariable(static_cast<int64_t>(least), static_cast<int64_t>(most));
      fits_ &= number.has_value();
      numbers_.push_back(number.value_or(0));
    }
    for (const LinearForm& form : second.points.inequalities()) points_.Require(Moved(form));
    const LinearForm distance = Moved(second.offset) - first.offset;
    points_.Require(distance + (int64_t{second.use->bytes} - 1));
    points_.Require(-distance + (int64_t{first.use->bytes} - 1));
  }

  bool fits() const { return fits_; }

  // Takes a form of the second region's variables.
  LinearForm Moved(const LinearForm& form) const {
    LinearForm moved = LinearForm::Constant(form.constant);
    for (size_t at = 0; at < numbers_.size(); ++at) moved.steps[numbers_[at]] = form.steps[at];
    return moved;
  }

  // Cuts up the points at which the indices differ, and leaves out the parts that are surely empty.
  std::vector<Polytope> Meetings(uint32_t rank) const {
    std::vector<Polytope> meetings;
    Polytope rest = points_;
    for (uint32_t d = 0; d < rank; ++d) {
      const LinearForm ahead = Moved(LinearForm::Variable(d)) - LinearForm::Variable(d);
      for (const LinearForm& gap : {ahead, -ahead}) {
        Polytope part = rest;
        part.Require(gap + -1);
        if (!part.IsEmpty()) meetings.push_back(std::move(part));
      }
      rest.Require(ahead);
      rest.Require(-ahead);
    }
    return meetings;
  }

 private:
  Polytope points_;
  std::vector<size_t> numbers_;
  bool fits_ = true;
};

// Returns a meeting of two stores whose values come from different numbers or places.
std::optional<Point> WithOtherValues(const Pair& pair, const Polytope& meeting, const Region& first,
                                     const Region& second) {
  if (first.inputs.empty() || second.inputs.empty()) return std::nullopt;
  if (!std::ranges::equal(first.inputs, second.inputs, {}, &Case::Value::relocation,
                          &Case::Value::relocation))
    return meeting.FindPoint();
  for (size_t at = 0; at < first.inputs.size(); ++at) {
    const LinearForm difference = first.inputs[at].form - pair.Moved(second.inputs[at].form);
    for (const LinearForm& gap : {difference, -difference}) {
      Polytope part = meeting;
      part.Require(gap + -1);
      if (const std::optional<Point> point = part.FindPoint()) return point;
    }
  }
  return std::nullopt;
}

void Compare(const Region& store, const Region& other, uint32_t rank, Footprint& footprint) {
  const bool both_update = store.use->is_update && other.use->is_update;
  const bool both_store = other.use->kind == Kind::kStore;
  const bool is_exact = store.is_exact && other.is_exact;
  if (!both_update && !is_exact) return;
  const Pair pair(store, other);
  const std::vector<Polytope> meetings =
      pair.fits() ? pair.Meetings(rank) : std::vector<Polytope>();
  if (both_update && (!pair.fits() || !meetings.empty()))
    footprint.sharing = std::max(footprint.sharing, Sharing::kPossible);
  for (size_t at = 0; is_exact && at < meetings.size() && !footprint.conflict; ++at) {
    const bool compares_values = both_store && !store.use->is_update && !other.use->is_update;
    const std::optional<Point> point = compares_values
                                           ? WithOtherValues(pair, meetings[at], store, other)
                                           : meetings[at].FindPoint();
    if (!point) continue;
    if (both_update) {
      footprint.sharing = Sharing::kCertain;
      return;
    }
    footprint.conflict = {
        both_store, std::max(store.offset.At(*point), pair.Moved(other.offset).At(*point)), *point};
    for (uint32_t d = 0; d < rank; ++d)
      footprint.conflict->other[d] = pair.Moved(LinearForm::Variable(d)).At(*point);
  }
}

}  // namespace

void FindConflicts(std::span<const Region> regions, uint32_t rank, Footprint& footprint) {
  int pairs = 0;
  for (const Region& store : regions) {
    if (store.use->kind != Kind::kStore) continue;
    for (const Region& other : regions) {
      // An update counts once, by its store.
      const bool counts = other.use->kind == Kind::kStore
                              ? &other >= &store
                              : other.use->kind == Kind::kLoad && !other.use->is_update;
      if (!counts || (store.use->own_offset && other.use->own_offset) || footprint.conflict)
        continue;
      if (++pairs <= kMaxPairs) {
        Compare(store, other, rank, footprint);
      } else if (store.use->is_update && other.use->is_update) {
        footprint.sharing = std::max(footprint.sharing, Sharing::kPossible);
      }
    }
  }
}

}  // namespace weft
