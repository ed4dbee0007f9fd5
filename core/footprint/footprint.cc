#include "core/footprint/footprint.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "core/footprint/conflicts.h"
#include "core/footprint/coverage.h"

namespace weft {
namespace {

using Kind = MemoryUse::Kind;
using Shape = Footprint::Shape;

constexpr size_t kMaxRegions = 1024;  // Of one operand.

class Finder {
 public:
  Finder(const Summary& summary, const Launch& launch, bool with_shapes)
      : summary_(summary),
        launch_(launch),
        with_shapes_(with_shapes),
        cases_(summary, launch),
        footprints_(launch.sizes.size()),
        progress_(launch.sizes.size()) {}

  std::vector<Footprint> Run() && {
    for (const MemoryUse& use : summary_.uses) {
      for (const uint32_t operand : CandidatesOf(use))
        progress_[operand].is_stored_to |= use.kind == Kind::kStore;
    }
    for (const MemoryUse& use : summary_.uses) Add(use);
    for (size_t at = 0; at < footprints_.size(); ++at) {
      const Progress& progress = progress_[at];
      Footprint& footprint = footprints_[at];
      footprint.surely_reads_first = progress.first_load_path && !progress.may_have_stored_first;
      footprint.written_bytes = WrittenBytes(progress.regions);
      if (launch_.rank) FindConflicts(progress.regions, *launch_.rank, footprint);
      if (!launch_.is_exact) ForgetWhatIsSure(footprint);
    }
    return std::move(footprints_);
  }

 private:
  using Candidates = absl::InlinedVector<uint32_t, 2>;
  struct Progress {
    bool is_stored_to = false;
    std::vector<Region> regions;  // Only if it is.
    std::optional<uint32_t> first_load_path;
    bool may_have_stored_first = false;
    std::optional<LinearForm> first_offset;
  };

  // A conflict stays if one run could have both indices, since nothing would catch it then.
  void ForgetWhatIsSure(Footprint& footprint) const {
    footprint.surely_reads_first = footprint.surely_stores = false;
    footprint.written_bytes = 0;
    footprint.bad_index.reset();
    for (uint32_t d = 0; footprint.conflict && d < launch_.rank; ++d) {
      const Int128 distance = Int128{footprint.conflict->storer[d]} - footprint.conflict->other[d];
      if (std::max(distance, -distance) >= launch_.most_extents[d]) footprint.conflict.reset();
    }
  }

  Candidates CandidatesOf(const MemoryUse& use) const {
    Candidates candidates;
    for (uint32_t number = 0; number < launch_.sizes.size(); ++number) {
      const Relocation& relocation = launch_.arguments.relocations[number];
      if (relocation.kind == Relocation::Kind::kOperand &&
          std::ranges::contains(use.sources, relocation.at / kArgumentAlignment) &&
          !std::ranges::contains(launch_.converted, relocation.at)) {
        candidates.push_back(number);
      }
    }
    return candidates;
  }

  void Add(const MemoryUse& use) {
    const Candidates candidates = CandidatesOf(use);
    if (candidates.empty()) return;
    const bool is_complete = cases_.ForEach(use.path, [&](Case& one) {
      const bool is_sure = one.is_exact() && candidates.size() == 1 && use.kind != Kind::kIndex &&
                           one.points().FindPoint();
      const std::optional<Case::Value> address = one.Evaluate(use.address);
      if (use.kind == Kind::kIndex) return AddIndex(use, candidates, one, address);
      if (!address || !address->relocation) return AddUnknown(use, candidates, is_sure);
      AddAccess(use, one, *address, is_sure);
    });
    if (!is_complete) AddUnknown(use, candidates, /*is_sure=*/false);
  }

  void NoteKind(const MemoryUse& use, uint32_t operand, bool is_sure, bool is_tied) {
    if (use.kind == Kind::kIndex) return;
    Footprint& footprint = footprints_[operand];
    Progress& progress = progress_[operand];
    const bool stores =
        use.kind == Kind::kEscape ? summary_.may_store_through_escapes : use.kind != Kind::kLoad;
    footprint.may_read |= use.kind != Kind::kStore;
    (is_tied && use.kind != Kind::kEscape ? footprint.may_store : footprint.might_store) |= stores;
    footprint.surely_stores |= stores && is_sure && use.kind != Kind::kEscape;
    progress.may_have_stored_first |= stores && progress.first_load_path != use.path;
    if (use.kind == Kind::kLoad && is_sure && !progress.first_load_path)
      progress.first_load_path = use.path;
  }

  void AddUnknown(const MemoryUse& use, const Candidates& candidates, bool is_sure) {
    for (const uint32_t operand : candidates) {
      NoteKind(use, operand, is_sure, /*is_tied=*/candidates.size() == 1);
      Footprint& footprint = footprints_[operand];
      footprint.stays_inside = false;
      footprint.shape = Shape::kUnknown;
      if (use.is_update && launch_.rank > 0) footprint.sharing = Pointer::Sharing::kPossible;
    }
  }

  // Tests that a number is from 0 to `most`. `bad` says what it is.
  void Confine(const Case& one, const LinearForm& number, int64_t most, std::optional<BadIndex> bad,
               Footprint& footprint) const {
    for (const LinearForm& margin : {number, -number + most}) {
      if (one.points().IsNeverNegative(margin)) continue;
      footprint.stays_inside = false;
      if (!bad || !one.is_exact() || footprint.bad_index) continue;
      Polytope outside = one.points();
      outside.Require(-margin + -1);
      const std::optional<Point> point = outside.FindPoint();
      if (!point) continue;
      // An access may start inside, and end outside.
      const int64_t index = number.At(*point);
      bad->index = index < 0 ? index : std::max(index, most + bad->index);
      if (launch_.rank > 0) bad->when = " when " + IndicesAt(*point, *launch_.rank);
      footprint.bad_index = bad;
    }
  }

  void AddIndex(const MemoryUse& use, const Candidates& candidates, Case& one,
                const std::optional<Case::Value>& index) {
    const std::optional<Case::Value> extent = one.Evaluate(use.extent);
    if (!index || !extent || !extent->form.is_constant() || index->relocation)
      return AddUnknown(use, candidates, /*is_sure=*/false);
    std::optional<BadIndex> bad;
    if (use.leads_to && candidates.size() == 1)
      bad = {use.leads_to != Kind::kLoad, use.dimension, 1};
    for (const uint32_t operand : candidates)
      Confine(one, index->form, extent->form.constant - 1, bad, footprints_[operand]);
  }

  void AddAccess(const MemoryUse& use, Case& one, const Case::Value& address, bool is_sure) {
    const uint32_t operand = *address.relocation;
    Footprint& footprint = footprints_[operand];
    Progress& progress = progress_[operand];
    if (one.points().IsPlainlyEmpty()) return;
    NoteKind(use, operand, is_sure, /*is_tied=*/true);
    // An element that the body indexes by its own indices is inside if those are.
    if (!use.own_offset) {
      Confine(one, address.form, launch_.sizes[operand] - use.bytes,
              BadIndex{.stores = use.kind != Kind::kLoad, .index = use.bytes}, footprint);
    }
    if (with_shapes_) NoteShape(one, address.form, use.bytes, progress, footprint);
    if (!progress.is_stored_to || (use.kind != Kind::kStore && !launch_.rank)) return;
    if (progress.regions.size() >= kMaxRegions) {
      if (use.is_update) footprint.sharing = Pointer::Sharing::kPossible;
      return;
    }
    Region region = {&use,           address.form,    one.points(),
                     one.is_exact(), one.variables(), one.conditions()};
    const size_t conditions = one.conditions().size();
    for (const uint32_t input : use.inputs) {
      const std::optional<Case::Value> value = one.Evaluate(input);
      if (value) region.inputs.push_back(*value);
    }
    if (region.inputs.size() != use.inputs.size() || !one.is_exact()) {
      region.inputs.clear();
    } else if (one.conditions().size() > conditions ||
               one.variables().size() > region.variables.size()) {
      region.points = one.points();
      region.variables = one.variables();
    }
    progress.regions.push_back(std::move(region));
  }

  static void NoteShape(const Case& one, const LinearForm& offset, uint32_t bytes,
                        Progress& progress, Footprint& footprint) {
    if (one.points().IsEmpty()) return;
    const Interval range = one.points().Range(offset);
    footprint.begin =
        static_cast<int64_t>(std::clamp<Int128>(range.least, INT64_MIN, footprint.begin));
    footprint.end =
        static_cast<int64_t>(std::clamp<Int128>(range.most + bytes, footprint.end, INT64_MAX));
    const auto depends_on = [&](Case::Variable::Kind kind) {
      for (size_t at = 0; at < one.variables().size(); ++at) {
        if (one.variables()[at].kind == kind && offset.steps[at] != 0) return true;
      }
      return false;
    };
    using enum Case::Variable::Kind;
    const LinearForm& first =
        progress.first_offset ? *progress.first_offset : progress.first_offset.emplace(offset);
    const bool moves = depends_on(kCoordinate) || depends_on(kQuotient);
    Shape shape = !moves              ? Shape::kFixed
                  : depends_on(kPass) ? Shape::kSlice
                  : offset == first   ? Shape::kOneToOne
                                      : Shape::kNeighbourhood;
    if (depends_on(kUnknown)) shape = Shape::kUnknown;
    // The clamped edge of a neighbourhood is fixed.
    if (footprint.shape != Shape::kNothing &&
        (shape == Shape::kFixed) != (footprint.shape == Shape::kFixed)) {
      shape = std::max(Shape::kNeighbourhood, shape == Shape::kFixed ? footprint.shape : shape);
      if (footprint.shape == Shape::kFixed) footprint.shape = shape;
    }
    footprint.shape = std::max(footprint.shape, shape);
  }

  const Summary& summary_;
  const Launch& launch_;
  const bool with_shapes_;
  Cases cases_;
  std::vector<Footprint> footprints_;
  std::vector<Progress> progress_;
};

}  // namespace

std::vector<Footprint> FootprintsOf(const Summary& summary, const Launch& launch,
                                    bool with_shapes) {
  return Finder(summary, launch, with_shapes).Run();
}

std::string IndicesAt(const Point& point, uint32_t rank) {
  std::string text;
  for (uint32_t d = 0; d < rank; ++d)
    absl::StrAppend(&text, d == 0 ? "" : ", ", std::string(1, "ijkl"[d]), " = ", point[d]);
  return text;
}

}  // namespace weft
