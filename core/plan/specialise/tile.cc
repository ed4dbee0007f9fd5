#include "core/plan/specialise/tile.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/container/btree_map.h"
#include "core/memory/range_allocator.h"
#include "core/plan/specialise/cells.h"
#include "core/plan/specialise/estimates.h"

namespace weft {
namespace {

using Array = SpecialisedKernel::Array;
using Stages = std::span<const CellStage>;

constexpr int64_t kLeastThreads = 128;
constexpr int64_t kMaxThreads = 1024;
constexpr int64_t kMaxItems = 16;
constexpr int64_t kBytesOfRegisters =
    160;  // What a thread can spare, if kMaxThreads are to run at once.
constexpr int64_t kMaxBlockDepth = 64;
constexpr int64_t kMaxGridHeight = 65535;
constexpr size_t kMaxArraysOfATile = 8;
constexpr size_t kMaxStagesOfALaunch = 128;
// A tiled kernel must load its tile before it starts, and few of its blocks fit a multiprocessor.
constexpr double kTiledLaunchMicroseconds = 2.5;
// Of a stage's instructions, most compute indices, and are folded away.
constexpr double kShareOfInstructions = 0.4;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// How far from a tile's rim each array is out of date.
class Staleness {
 public:
  // Returns the depth that the stage's results are out of date to.
  Coordinates Add(const CellStage& stage) {
    Coordinates depth{};
    for (const CellStage::Use& use : stage.uses) {
      for (size_t d = 0; d < 3; ++d)
        depth[d] = std::max(depth[d], depths_[use.buffer][d] + use.radius[d]);
    }
    for (const CellStage::Use& use : stage.uses) {
      if (use.footprint->stores) depths_[use.buffer] = depth;
    }
    for (size_t d = 0; d < 3; ++d) deepest_[d] = std::max(deepest_[d], depth[d]);
    return deepest_;
  }

 private:
  absl::flat_hash_map<BufferId, Coordinates> depths_;
  Coordinates deepest_{};
};

Coordinates DepthOf(Stages stages) {
  Staleness staleness;
  Coordinates depth{};
  for (const CellStage& stage : stages) depth = staleness.Add(stage);
  return depth;
}

Coordinates EdgeOf(Stages stages) {
  Coordinates edge{};
  for (const CellStage& stage : stages) {
    for (size_t d = 0; d < 3; ++d) edge[d] = std::max(edge[d], stage.edge[d]);
  }
  return edge;
}

// What some stages do with one array.
struct Role {
  bool is_loaded = false;         // They may need its old value, or leave some of that.
  bool is_loaded_inside = false;  // The same, away from the edges.
  bool is_written = false;
  bool is_read_around = false;
  bool fits_registers = true;

  bool needs_shared_memory() const { return is_read_around || !fits_registers; }
};
using Roles = absl::btree_map<BufferId, Role>;

struct Shape {
  Coordinates tile = {1, 1, 1};
  Coordinates halo{};
  double microseconds = INFINITY;
};

class Tiler {
 public:
  Tiler(Candidates candidates, const CellSequence& sequence, const Plan& plan, const Tuning& tuning)
      : candidates_(candidates.first(sequence.stages.size())),
        stages_(sequence.stages),
        grid_(sequence.grid),
        plan_(plan),
        tuning_(tuning),
        edge_(EdgeOf(stages_)),
        roles_(RolesIn(0, stages_.size())),
        depth_(DepthOf(stages_)),
        axis_(grid_.domain[2] > 1   ? 2
              : grid_.domain[1] > 1 ? 1
                                    : 0) {
    for (const auto& [buffer, role] : roles_) {
      bytes_of_a_cell_ += ElementBytes(buffer);
      shared_bytes_of_a_cell_ += role.needs_shared_memory() ? ElementBytes(buffer) : 0;
    }
    for (const Candidate& candidate : candidates_)
      instructions_ += kShareOfInstructions * candidate.Instructions();
    for (const CellStage& stage : stages_) {
      int64_t moving = 0;
      for (const CellStage::Use& use : stage.uses) {
        for (size_t d = 0; d < 3; ++d) radius_[d] = std::max(radius_[d], use.radius[d]);
        moving = std::max<int64_t>(moving, use.footprint->moving_accesses);
      }
      moving_accesses_ = std::max(moving_accesses_, moving);
    }
  }

  bool ChooseShape() {
    const auto extents = [&](size_t d, int64_t least) {
      std::vector<int64_t> all = {grid_.domain[d] == 1 ? 1 : least};
      while (grid_.domain[d] > 1 && all.back() < kMaxThreads * kMaxItems)
        all.push_back(2 * all.back());
      return all;
    };
    for (const int64_t x : extents(0, axis_ == 2 ? 16 : 32)) {
      for (const int64_t y : extents(1, 4)) {
        for (const int64_t z : extents(2, 4)) TryTile({x, y, z});
      }
    }
    double alone = 0;
    for (const Candidate& candidate : candidates_) alone += MicrosecondsAlone(candidate, tuning_);
    return roles_.size() <= kMaxArraysOfATile && best_.microseconds < tuning_.tile_margin * alone;
  }

  std::vector<Draft> MakeDrafts(absl::FunctionRef<std::optional<BufferId>(BufferId)> spare_of) {
    std::vector<size_t> starts = Cut();
    std::vector<Roles> roles;
    const auto find_spares = [&] {
      roles.clear();
      for (size_t part = 0; part + 1 < starts.size(); ++part) {
        for (const auto& [buffer, role] :
             roles.emplace_back(RolesIn(starts[part], starts[part + 1]))) {
          if (role.is_loaded && role.is_written && best_.halo != Coordinates{})
            spares_.try_emplace(buffer);
        }
      }
    };
    find_spares();
    // After an even number of launches, each array is back in its own buffer.
    if (!spares_.empty() && starts.size() % 2 == 0) {
      const size_t last = starts[starts.size() - 2];
      if (last + 1 == stages_.size()) {
        // The last stage is left to the next launch.
        starts.pop_back();
      } else {
        starts.insert(starts.end() - 1, (last + stages_.size()) / 2);
      }
      find_spares();
    }
    for (auto& [buffer, spare] : spares_) {
      const std::optional<BufferId> found = spare_of(buffer);
      if (!found) return {};
      spare = *found;
    }
    std::vector<Draft> drafts;
    for (size_t part = 0; part < roles.size(); ++part) {
      const size_t count = starts[part + 1] - starts[part];
      Draft& draft = drafts.emplace_back(candidates_.subspan(starts[part]),
                                         WithBarriers(stages_.subspan(starts[part], count)));
      if (draft.length != count) return {};
      Complete(draft, roles[part], part + 1 < roles.size() ? roles[part + 1] : Roles(),
               part % 2 == 1);
    }
    return drafts;
  }

 private:
  int64_t ElementBytes(BufferId buffer) const {
    return static_cast<int64_t>(plan_.buffers[buffer].bytes) / grid_.cells;
  }

  // Whether the threads of all the cells away from the edges are inner ones of the stage.
  bool HasInnerCells(size_t at) const {
    const SpecialisedKernel::Stage& stage = stages_[at].stage;
    ThreadBox threads = {stage.origin, stage.origin};
    for (size_t d = 0; d < 3; ++d) {
      for (size_t level = 0; level < 3; ++level) {
        threads.first[d] += stage.axes[d][level] * edge_[level];
        threads.last[d] += stage.axes[d][level] * (grid_.domain[level] - 1 - edge_[level]);
      }
    }
    return threads.Overlap(candidates_[at].footprints->inner) == threads;
  }

  Roles RolesIn(size_t begin, size_t end) const {
    Roles roles;
    for (size_t at = begin; at < end; ++at) {
      for (const auto& [buffer, footprint, radius, is_whole] : stages_[at].uses) {
        const auto [entry, is_first] = roles.try_emplace(buffer);
        Role& role = entry->second;
        if (is_first) {
          role.is_loaded = footprint->loads || !footprint->is_overwritten;
          role.is_loaded_inside =
              role.is_loaded && (footprint->loads || !is_whole || !footprint->is_stored_by_inner ||
                                 !HasInnerCells(at));
        }
        role.is_written |= footprint->stores;
        role.is_read_around |= radius != Coordinates{};
        role.fits_registers &= is_whole && std::has_single_bit<uint64_t>(ElementBytes(buffer)) &&
                               ElementBytes(buffer) <= 16;
      }
    }
    return roles;
  }

  int64_t ItemsFor(const Coordinates& tile) const {
    const int64_t cells = tile[0] * tile[1] * tile[2];
    return std::max(cells / kMaxThreads,
                    std::min({int64_t{tuning_.tile_items}, tile[axis_], cells / kLeastThreads}));
  }

  // Room for what the cells at the rim read beyond it.
  int64_t Padding(const Coordinates& tile) const {
    return radius_[0] + tile[0] * (radius_[1] + tile[1] * radius_[2]);
  }

  int64_t BlocksAlong(size_t d, const Shape& shape) const {
    return DivideUp(grid_.domain[d], shape.tile[d] - 2 * shape.halo[d]);
  }

  void TryTile(const Coordinates& tile) {
    const int64_t cells = tile[0] * tile[1] * tile[2];
    const int64_t items = ItemsFor(tile);
    const int64_t shared_bytes =
        (cells + 2 * Padding(tile)) * shared_bytes_of_a_cell_ + 32 * std::ssize(roles_);
    if (cells < kLeastThreads || items > std::min(kMaxItems, tile[axis_]) ||
        tile[2] / items > kMaxBlockDepth || shared_bytes > tuning_.shared_bytes ||
        items * (bytes_of_a_cell_ + 4 * moving_accesses_) > kBytesOfRegisters)
      return;
    const int64_t deepest = std::max<int64_t>(std::ranges::max(depth_), 1);
    for (int64_t steps = std::ranges::max(radius_);
         steps <= std::min<int64_t>(deepest, kMaxStagesOfALaunch / 2); ++steps) {
      // An even depth brings a swap back to where it began, and so lets the launches share their
      // code.
      if (steps % 2 == 1 && steps > 2 && steps < deepest) continue;
      const int64_t launches = std::max(DivideUp(deepest, std::max<int64_t>(steps, 1)),
                                        DivideUp(std::ssize(stages_), kMaxStagesOfALaunch));
      Shape shape = {tile};
      double blocks = 1;
      for (size_t d = 0; d < 3; ++d) {
        shape.halo[d] = std::max(radius_[d], DivideUp(depth_[d] * steps, deepest));
        if (2 * shape.halo[d] >= tile[d] || (d > 0 && BlocksAlong(d, shape) > kMaxGridHeight))
          return;
        blocks *= static_cast<double>(BlocksAlong(d, shape));
      }
      const double held = std::ceil(blocks / tuning_.multiprocessors) * static_cast<double>(cells);
      const double computing = held * instructions_ / kInstructionsPerMicrosecond +
                               kBarrierMicroseconds * std::ssize(stages_);
      const double moving = static_cast<double>(launches * bytes_of_a_cell_) *
                            (held + static_cast<double>(grid_.cells) / tuning_.multiprocessors) /
                            kBytesPerMicrosecond;
      // With room for only one block, a multiprocessor can't load a tile while it works on another.
      const double overlap =
          cells / items > kMaxThreads / 2 || 2 * shared_bytes > tuning_.shared_bytes ? 0.3 : 0.6;
      shape.microseconds = static_cast<double>(launches) * kTiledLaunchMicroseconds + computing +
                           moving - overlap * std::min(computing, moving);
      if (shape.microseconds < best_.microseconds) best_ = shape;
    }
  }

  // Where each launch starts, and where the last one ends.
  std::vector<size_t> Cut() const {
    std::vector<size_t> starts = {0};
    Staleness staleness;
    for (size_t at = 0; at < stages_.size(); ++at) {
      const Coordinates depth = staleness.Add(stages_[at]);
      if (std::ranges::equal(depth, best_.halo, std::less_equal()) &&
          at - starts.back() < kMaxStagesOfALaunch)
        continue;
      starts.push_back(at);
      staleness = {};
      staleness.Add(stages_[at]);
    }
    starts.push_back(stages_.size());
    return starts;
  }

  static std::vector<SpecialisedKernel::Stage> WithBarriers(Stages stages) {
    struct Since {
      bool is_written = true;  // As it is by the load of the tile.
      bool is_read_around = false;
    };
    absl::flat_hash_map<BufferId, Since> since_barrier;
    for (const CellStage& stage : stages) {
      for (const CellStage::Use& use : stage.uses) since_barrier[use.buffer];
    }
    std::vector<SpecialisedKernel::Stage> result;
    for (const CellStage& stage : stages) {
      const bool waits = result.emplace_back(stage.stage).follows_barrier =
          std::ranges::any_of(stage.uses, [&](const CellStage::Use& use) {
            const Since& since = since_barrier[use.buffer];
            return (since.is_written && use.radius != Coordinates{}) ||
                   (since.is_read_around && use.footprint->stores);
          });
      for (auto& [buffer, since] : since_barrier) since = waits ? Since{false} : since;
      for (const CellStage::Use& use : stage.uses) {
        since_barrier[use.buffer].is_written |= use.footprint->stores;
        since_barrier[use.buffer].is_read_around |= use.radius != Coordinates{};
      }
    }
    return result;
  }

  void Complete(Draft& draft, const Roles& roles, const Roles& next, bool is_in_spares) const {
    SpecialisedKernel& kernel = draft.kernel;
    kernel.schedule = SpecialisedKernel::Schedule::kTiles;
    kernel.tiling = {grid_.cells, grid_.domain, best_.tile,
                     best_.halo,  edge_,        std::ranges::any_of(stages_, &CellStage::wraps)};
    std::array<uint32_t, 3> items = {1, 1, 1};
    items[axis_] = ItemsFor(best_.tile);
    const auto each = [](const auto& extent) {
      return Dim3{static_cast<uint32_t>(extent(0)), static_cast<uint32_t>(extent(1)),
                  static_cast<uint32_t>(extent(2))};
    };
    kernel.items = each([&](size_t d) { return items[d]; });
    kernel.block = each([&](size_t d) { return best_.tile[d] / items[d]; });
    draft.grid = each([&](size_t d) { return BlocksAlong(d, best_); });

    for (const auto& [buffer, spare] : spares_) {
      if (!std::ranges::contains(draft.buffers, buffer)) draft.buffers.push_back(buffer);
    }
    kernel.arrays.resize(draft.buffers.size());
    for (size_t at = 0; at < draft.buffers.size(); ++at) {
      const BufferId buffer = draft.buffers[at];
      const auto own = roles.find(buffer);
      const auto spare = spares_.find(buffer);
      const bool has_spare = spare != spares_.end();
      const Role role =
          own != roles.end()
              ? own->second
              : Role{.is_loaded = true,
                     .is_loaded_inside = true,
                     .fits_registers = roles_.contains(buffer) && roles_.at(buffer).fits_registers};
      // An array that the launch only reads is read where it is.
      kernel.arrays[at] = {};
      if (!has_spare && !role.is_written) continue;
      const auto later = next.find(buffer);
      const auto bytes = static_cast<uint32_t>(ElementBytes(buffer));
      Array& array = kernel.arrays[at] = {
          .is_written = true,
          .home = Array::Home::kRegisters,
          .bytes = bytes,
          .is_loaded = role.is_loaded,
          .is_stored = later == next.end() || later->second.is_loaded,
          .is_loaded_inside = role.is_loaded_inside,
          .is_stored_inside = later == next.end() || later->second.is_loaded_inside,
          .is_mirrored = role.is_read_around && role.fits_registers,
          .has_target = has_spare};
      if (role.needs_shared_memory()) {
        const uint64_t padding = RoundUp(Padding(best_.tile) * bytes, 16);
        array.home = Array::Home::kSharedMemory;
        array.shared_at = draft.shared_bytes + padding;
        draft.shared_bytes =
            array.shared_at + kernel.block.Volume() * kernel.items.Volume() * bytes + padding;
      }
      if (!has_spare) continue;
      draft.targets.push_back(is_in_spares ? buffer : spare->second);
      if (is_in_spares) draft.buffers[at] = spare->second;
    }
  }

  const Candidates candidates_;
  const Stages stages_;
  const CellGrid grid_;
  const Plan& plan_;
  const Tuning& tuning_;
  const Coordinates edge_;
  const Roles roles_;
  const Coordinates depth_;
  const size_t axis_;  // Along which a thread's cells lie.
  Coordinates radius_{};
  int64_t bytes_of_a_cell_ = 0;
  int64_t shared_bytes_of_a_cell_ = 0;
  int64_t moving_accesses_ = 0;  // At an edge, each of these takes a register for each cell.
  double instructions_ = 0;
  Shape best_;
  absl::btree_map<BufferId, BufferId> spares_;
};

}  // namespace

std::vector<Draft> Tile(Candidates candidates, size_t least, const Plan& plan, const Tuning& tuning,
                        absl::FunctionRef<std::optional<BufferId>(BufferId)> spare_of) {
  const CellSequence sequence = FindCells(candidates, plan);
  if (sequence.stages.size() < least) return {};
  Tiler tiler(candidates, sequence, plan, tuning);
  return tiler.ChooseShape() ? tiler.MakeDrafts(spare_of) : std::vector<Draft>();
}

}  // namespace weft
