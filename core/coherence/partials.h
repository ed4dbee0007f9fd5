#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "core/coherence/instances.h"
#include "core/plan/builder.h"
#include "core/plan/pieces.h"

namespace weft {

// Tracks the Reduction state: the partials that haven't been folded into their piece yet. Partials
// always fold one by one in task order, so the time of a fold never changes a result.
class Partials {
 public:
  Partials(const Graph& graph, const PieceTable& pieces, PlanBuilder& builder,
           Instances& instances);

  // Call this before a task reduces at the place. It drops the old value if the use has `reset`,
  // and folds any partials of another operator.
  absl::Status Open(const PieceUse& use, Place place);
  // Sets a new partial of the piece to the identity.
  void Initialise(PieceId piece, BufferId partial);
  // Records a partial that has been written. It may be folded at once, to bound memory.
  absl::Status Add(PieceId piece, BufferId partial);

  // Fold and Drop do nothing to a piece that has no partials.
  absl::Status Fold(PieceId piece, Place place);
  void Drop(PieceId piece);
  // Folds each piece at the place of its last partial.
  absl::Status FoldAll();

  // For a reduction into a view, which is folded at once. `count` is the view's, in elements.
  void InitialiseFor(const Reduction& reduction, BufferId partial, uint64_t count);
  void FoldInto(const Reduction& reduction, Address target, uint64_t count, uint64_t element_bytes,
                bool keep, const std::vector<BufferId>& partials, std::span<const Part> parts);

  bool AreOpenFor(PieceId piece) const { return pending_.contains(piece); }
  PlaceSet PlacesOf(PieceId piece) const;

 private:
  struct Pending {
    ReductionId reduction{};
    Place place = Place::kHost;  // Of the latest task.
    std::vector<BufferId> partials;
    uint64_t bytes = 0;
  };

  struct Target {
    Address address;
    uint64_t count = 0;
    uint64_t element_bytes = 0;
    std::span<const Part> parts;
  };

  Target TargetIn(BufferId buffer, PieceId piece) const;
  void AddFold(const Reduction& reduction, const Target& target, uint64_t keep,
               const std::vector<BufferId>& partials);
  void AddOperatorKernel(KernelId kernel, const Target& target, std::optional<BufferId> partial);

  const Graph& graph_;
  const PieceTable& pieces_;
  PlanBuilder& builder_;
  Instances& instances_;
  absl::btree_map<PieceId, Pending> pending_;
  uint64_t pending_bytes_ = 0;
};

}  // namespace weft
