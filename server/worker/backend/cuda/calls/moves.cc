// Copies, fills and transposes with any strides, by the kernels of moves.cu.

#include <algorithm>

#include "server/worker/backend/calls/nest.h"
#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

// Below this, most of a tile would be empty.
constexpr int64_t kLeastTiledExtent = 8;

// It always launches one kernel, so that a graph can take a recording of other sizes.
class Move final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  // No module can be loaded while the stream captures.
  absl::Status Prepare() override { return FindKernel(gpu_, "moves", "move", DType::kU8).status(); }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    MoveArguments move = {
        static_cast<const char*>(step_.operands.size() == 1 ? Factor(operands, 0)
                                                            : operands.call.operands[0]),
        static_cast<char*>(operands.call.operands.back())};
    const bool is_empty = ElementCount(step_.operands.back().shape) == 0;
    const int64_t unit = is_empty ? 1 : UnitOf(step_, move.from, move.to);
    Nest nest = is_empty ? Nest() : MoveOf(step_, unit);
    move.count = is_empty ? 0 : nest.Count();

    std::vector<Nest::Loop>& loops = nest.loops;
    const auto along_source =
        std::ranges::find(loops, unit, [](const Nest::Loop& loop) { return loop.strides[0]; });
    const bool in_tiles = loops.end() - along_source > 1 && loops.back().strides[1] == unit &&
                          std::min(along_source->count, loops.back().count) >= kLeastTiledExtent;
    if (in_tiles) {
      std::rotate(along_source, along_source + 1, loops.end() - 1);
      const int64_t side = unit > 4 ? kMoveTile / 2 : kMoveTile;
      for (const Nest::Loop& loop : std::span(loops).last(2))
        move.count = move.count / loop.count * DivideUp(loop.count, side);
    }
    for (const Nest::Loop& loop : loops) {
      move.counts[move.loops] = loop.count;
      move.from_strides[move.loops] = loop.strides[0];
      move.to_strides[move.loops++] = loop.strides[1];
    }
    WEFT_ASSIGN_OR_RETURN(
        const CUfunction kernel,
        FindKernel(gpu_, "moves", in_tiles ? "move_tiles" : "move", UnitType(unit)));
    return Launch(kernel, stream, in_tiles ? move.count : BlocksToCover(move.count), move);
  }
};

const Routine kRoutines[] = {{"copy", Make<Move>}, {"fill", Make<Move>}, {"transpose", Make<Move>}};

}  // namespace
}  // namespace weft::cuda
