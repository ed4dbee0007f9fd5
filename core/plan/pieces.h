// Maps a graph's variables to the pieces of one job, and lists each task's uses of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/plan/request.h"

namespace weft {

struct PieceUse {
  PieceId piece{};
  Access access = Access::kRead;
  ReductionId reduction{};
  bool reset = false;
  bool restart = false;      // A RestartTask's, which counts as a write.
  bool takes_zeros = false;  // It finds zeros if there is no value.
  bool replaces = false;     // It is declared as a write, so it finds zeros in failed data too.

  bool NeedsValue() const { return access == Access::kRead || access == Access::kUpdate; }
};

// Where each piece of a job's inputs, and then of its outputs, starts in its transfer region. The
// last entry is the region's size.
std::vector<uint64_t> TransferOffsets(const Graph& graph, const JobShape& shape);

// Whether the job may change each of its stored arrays.
std::vector<bool> WrittenArrays(const Graph& graph, const JobShape& shape);

// Whether a for_each or kernel task has no index or block to run.
bool RunsNothing(const Task& task);
// The KernelFacts::variable_group of the task's kernel, or 0 if it has none.
uint32_t VariableGroup(const Task& task, const IdVector<KernelId, KernelFacts>& facts);

// The pieces behind a graph's variables in one job. Variables that are bound to the same data share
// them.
class PieceTable {
 public:
  struct Piece {
    PieceRef ref;  // By the first variable that has it.
    uint64_t bytes = 0;
    std::optional<PieceId> initial_value;  // The stored piece that it starts as a copy of.
    std::optional<PieceId> carried;        // The stored piece that has its value at a stop, if any.
    bool takes_zeros = false;              // As Variable has it.
  };

  static absl::StatusOr<PieceTable> Create(const Graph& graph, const JobShape& shape);

  size_t size() const { return pieces_.size(); }
  const Piece& operator[](PieceId id) const { return pieces_[id]; }
  PieceId Find(PieceRef ref) const { return PieceId{first_piece_[ref.variable] + ref.piece}; }
  bool IsStored(PieceId id) const { return Number(id) < stored_count_; }
  bool AllAreStored() const { return stored_count_ == size(); }
  bool SameArray(VariableId a, VariableId b) const { return first_piece_[a] == first_piece_[b]; }
  std::string Name(PieceId id) const { return graph_->PieceName(pieces_[id].ref); }

  void ForEachPiece(VariableId variable, absl::FunctionRef<void(PieceId)> visit) const;
  // The task's own uses of pieces that have bytes, in order; not those of its body.
  void ForEachUse(const Task& task, absl::FunctionRef<void(const PieceUse&)> visit) const;

 private:
  explicit PieceTable(const Graph& graph) : graph_(&graph) {}
  uint32_t AddPieces(VariableId variable, std::optional<uint32_t> initial_value);

  const Graph* graph_;
  IdVector<PieceId, Piece> pieces_;
  IdVector<VariableId, uint32_t> first_piece_;
  uint32_t stored_count_ = 0;
};

}  // namespace weft
