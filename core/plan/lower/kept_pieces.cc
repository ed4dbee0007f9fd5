#include "core/plan/lower/kept_pieces.h"

#include <algorithm>

#include "absl/container/btree_map.h"
#include "core/memory/range_allocator.h"

namespace weft {
namespace {

// An inner loop's count may be unknown, so each is taken to make this many passes.
constexpr double kGuessedPasses = 8;

struct Candidate {
  PieceId piece{};
  Place place = Place::kHost;  // The host, if it can't be kept.
  double copies = 0;           // How many a pass would make, if it were evicted after every use.
};

// Other tasks take their operands from the host, whatever their place.
bool WorksAtItsPlace(const Planning& planning, const Task& task) {
  if (const auto* copy = std::get_if<CopyTask>(&task.work))
    return !planning.pieces.SameArray(copy->from.variable, copy->to.variable);
  return HoldsAny<ForEachTask, KernelTask, CaptureTask, CallTask, FillTask>(task.work);
}

class Survey {
 public:
  explicit Survey(const Planning& planning) : planning_(planning) {}

  void Add(TaskId id, double weight) {
    const Task& task = planning_.graph.tasks[id];
    const Place place = WorksAtItsPlace(planning_, task) ? planning_.places[id] : Place::kHost;
    uint64_t bytes = 0;
    planning_.pieces.ForEachUse(task, [&](const PieceUse& use) {
      Candidate& one = candidates.try_emplace(use.piece, use.piece, place).first->second;
      if (one.place != place || use.access == Access::kReduce) one.place = Place::kHost;
      one.copies += use.access == Access::kUpdate ? 2 * weight : weight;
      // A copy or a fill takes its tiles one or two at a time.
      const uint64_t size = BytesOf(use.piece);
      bytes = HoldsAny<CopyTask, FillTask>(task.work) ? std::max(bytes, 2 * size) : bytes + size;
    });
    if (place != Place::kHost) largest_task = std::max(largest_task, bytes);
    const bool repeats = HoldsAny<RepeatTask, WhileTask>(task.work);
    ForEachBody(task, [&](const std::vector<TaskId>& body) {
      for (const TaskId inner : body) Add(inner, repeats ? weight * kGuessedPasses : weight);
    });
  }

  uint64_t BytesOf(PieceId piece) const {
    return RoundUp(planning_.pieces[piece].bytes, kBufferAlignment);
  }

  absl::btree_map<PieceId, Candidate> candidates;
  uint64_t largest_task = 0;  // The bytes of its operands.

 private:
  const Planning& planning_;
};

}  // namespace

std::vector<std::pair<PieceId, Place>> PiecesToKeep(const Planning& planning, TaskId loop) {
  if (planning.job.kept_share == 0) return {};
  Survey survey(planning);
  survey.Add(loop, 1);
  std::vector<Candidate> ranked;
  for (const auto& [piece, candidate] : survey.candidates) {
    if (candidate.place != Place::kHost) ranked.push_back(candidate);
  }
  std::ranges::stable_sort(ranked, std::greater(), &Candidate::copies);
  // What is left holds two tasks' operands, so that one's copies overlap with the other's work.
  std::vector<uint64_t> room;
  for (const uint64_t budget : planning.request.device_budgets) {
    room.push_back(std::min(static_cast<uint64_t>(planning.job.kept_share * budget),
                            budget - std::min(budget, 2 * survey.largest_task)));
  }
  std::vector<std::pair<PieceId, Place>> kept;
  for (const Candidate& one : ranked) {
    uint64_t& left = room[DeviceIndex(one.place)];
    if (survey.BytesOf(one.piece) > left) continue;
    left -= survey.BytesOf(one.piece);
    kept.emplace_back(one.piece, one.place);
  }
  return kept;
}

}  // namespace weft
