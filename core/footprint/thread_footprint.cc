#include "core/footprint/thread_footprint.h"

#include <algorithm>
#include <numeric>

#include "core/footprint/footprint.h"
#include "core/graph/kernel.h"

namespace weft {
namespace {

using Kind = MemoryUse::Kind;

constexpr int64_t kFar = int64_t{1} << 60;  // Beyond any array.
constexpr size_t kMaxOffsets = 128;
constexpr size_t kMaxAccesses = 1024;
constexpr double kPassesOfAnUnknownLoop = 32;

int64_t Near(Int128 number) {
  return static_cast<int64_t>(std::clamp<Int128>(number, -kFar, kFar));
}

// Looks for a distance between two threads, other than none, at which `steps` times it is in a
// range. It says yes if the search is long.
class DistanceSearch {
 public:
  DistanceSearch(const Touch& a, const Touch& b) {
    for (size_t d = 0; d < 3; ++d) {
      const Interval distances = {b.box.first[d] - a.box.last[d], b.box.last[d] - a.box.first[d]};
      axes_[d] = a.steps[d] < 0 ? Axis{-Int128{a.steps[d]}, {-distances.most, -distances.least}}
                                : Axis{a.steps[d], distances};
    }
    std::ranges::sort(axes_, std::greater(), &Axis::step);
  }

  bool Finds(Interval range, size_t d = 0, bool has_moved = false) {
    if (d == axes_.size()) return has_moved && range.least <= 0 && range.most >= 0;
    const auto [step, distances] = axes_[d];
    if (step == 0)
      return Finds(range, d + 1, has_moved || distances.least != 0 || distances.most != 0);
    Interval wanted = range;
    for (const Axis& later : std::span(axes_).subspan(d + 1)) {
      wanted.least -= later.step * later.distances.most;
      wanted.most -= later.step * later.distances.least;
    }
    const Int128 last = std::min(distances.most, FloorDivide(wanted.most, step));
    for (Int128 distance = std::max(distances.least, -FloorDivide(-wanted.least, step));
         distance <= last; ++distance) {
      if (--tries_ < 0 || Finds({range.least - step * distance, range.most - step * distance},
                                d + 1, has_moved || distance != 0))
        return true;
    }
    return false;
  }

 private:
  struct Axis {
    Int128 step = 0;
    Interval distances;
  };

  std::array<Axis, 3> axes_;
  int tries_ = 64;
};

Interval BytesOf(const Touch& touch) {
  Interval bytes = {touch.begin, touch.end - 1};
  for (size_t d = 0; d < 3; ++d) {
    const auto [low, high] = std::minmax(
        {Int128{touch.steps[d]} * touch.box.first[d], Int128{touch.steps[d]} * touch.box.last[d]});
    bytes = {bytes.least + low, bytes.most + high};
  }
  return bytes;
}

class Finder {
 public:
  Finder(const Summary& summary, const Launch& launch, std::span<const uint32_t> arrays)
      : summary_(summary), launch_(launch), arrays_(arrays), cases_(summary, launch) {
    for (size_t d = 0; d < 3; ++d) {
      if (launch.rank) {
        const size_t index = *launch.rank - 1 - d;
        if (d < *launch.rank) threads_[d] = LinearForm::Variable(index) + -launch.first[index];
        result_.all.last[d] = d < *launch.rank ? launch.last[index] - launch.first[index] : 0;
        continue;
      }
      blocks_[d] = LinearForm::Variable(3 + d);
      threads_[d] = LinearForm::Variable(d) + blocks_[d] * (launch.last[d] + 1);
      result_.all.last[d] = (launch.last[d] + 1) * (launch.last[3 + d] + 1) - 1;
      all_blocks_.last[d] = launch.last[3 + d];
    }
  }

  std::optional<ThreadFootprints> Run() && {
    std::vector<ThreadBox> usual;
    for (const MemoryUse& use : summary_.uses) {
      const size_t first = accesses_.size();
      if (!Gather(use)) return std::nullopt;
      const auto own = std::span(accesses_).subspan(first);
      if (!own.empty()) usual.push_back(std::ranges::max_element(own, {}, &Access::Volume)->box);
    }
    for (const Access& access : accesses_) result_.active = result_.active.Hull(access.box);
    result_.inner = result_.active;
    for (const ThreadBox& box : usual) {
      if (2 * box.Volume() > result_.active.Volume()) result_.inner = result_.inner.Overlap(box);
    }
    if (summary_.threads.loop && result_.passes == 1) result_.passes = kPassesOfAnUnknownLoop;
    result_.arrays.resize(arrays_.empty() ? 0 : std::ranges::max(arrays_) + 1);
    for (uint32_t array = 0; array < result_.arrays.size(); ++array) Describe(array);
    FindOverwritten();
    return std::move(result_);
  }

 private:
  using Forms = std::array<LinearForm, 3>;
  // One case of one use.
  struct Access {
    double Volume() const { return box.Volume(); }

    const MemoryUse* use = nullptr;
    uint32_t array = 0;
    ThreadBox box;
    std::optional<LinearForm> offset;
    Polytope points;
    // Set if every thread that meets these makes the access, whatever the data.
    std::optional<std::vector<LinearForm>> conditions;
  };

  static ThreadBox BoxOf(const Polytope& points, const Forms& coordinates, const ThreadBox& all) {
    ThreadBox box = all;
    for (size_t d = 0; d < 3; ++d) {
      if (all.Extent(d) <= 1) continue;
      const Interval range = points.Range(coordinates[d]);
      box.first[d] = std::max(all.first[d], Near(range.least));
      box.last[d] = std::min(all.last[d], Near(range.most));
    }
    return box;
  }

  void CountPasses(const Case& one) {
    double passes = 1;
    for (size_t at = 0; at < one.variables().size(); ++at) {
      if (one.variables()[at].kind != Case::Variable::Kind::kPass) continue;
      const Int128 most = one.points().BoundsOf(at).most;
      passes *= most > INT32_MAX / 64 ? kPassesOfAnUnknownLoop : static_cast<double>(most + 1);
    }
    result_.passes = std::max(result_.passes, passes);
  }

  bool Gather(const MemoryUse& use) {
    if (use.kind == Kind::kIndex) return true;
    std::vector<uint32_t> candidates;
    for (size_t at = 0; at < arrays_.size(); ++at) {
      const Relocation& relocation = launch_.arguments.relocations[at];
      if (relocation.kind == Relocation::Kind::kOperand &&
          std::ranges::contains(use.sources, relocation.at / kArgumentAlignment))
        candidates.push_back(arrays_[at]);
    }
    if (use.kind == Kind::kEscape) return candidates.empty();
    bool is_stray = false;
    const auto add_unknown = [&](const ThreadBox& box) {
      is_stray |= candidates.empty();
      for (const uint32_t array : candidates) accesses_.push_back({&use, array, box});
    };
    const auto visit = [&](Case& one) {
      const std::optional<Case::Value> address = one.Evaluate(use.address);
      if (one.points().IsEmpty()) return;
      const ThreadBox box = BoxOf(one.points(), threads_, result_.all);
      if (box.Volume() == 0) return;
      CountPasses(one);
      if (!address || !address->relocation) return add_unknown(box);
      accesses_.push_back({&use, arrays_[*address->relocation], box, address->form, one.points()});
      if (one.is_exact() && one.variables().size() == kLaunchDimensions)
        accesses_.back().conditions = one.conditions();
    };
    if (accesses_.size() >= kMaxAccesses || !cases_.ForEach(use.path, visit))
      add_unknown(result_.all);
    return !is_stray;
  }

  // What the offset grows by from one thread, or block, to the next.
  static Coordinates StepsOf(const LinearForm& offset, const Forms& coordinates,
                             const Polytope& points, const ThreadBox& all) {
    Coordinates steps{};
    for (size_t d = 0; d < 3; ++d) {
      for (size_t at = kLaunchDimensions; all.Extent(d) > 1 && at-- > 0;) {
        const bool varies = points.BoundsOf(at).least != points.BoundsOf(at).most;
        if (coordinates[d].steps[at] == 1 && (varies || steps[d] == 0))
          steps[d] = std::abs(offset.steps[at]) < kFar >> 20 ? offset.steps[at] : 0;
      }
    }
    return steps;
  }

  static LinearForm RestOf(LinearForm offset, const Coordinates& steps, const Forms& coordinates) {
    for (size_t d = 0; d < 3; ++d) offset = offset - coordinates[d] * steps[d];
    return offset;
  }

  static Touch TouchOf(const Access& access, const Coordinates& steps, const Forms& coordinates,
                       const ThreadBox& box) {
    const Interval rest = access.offset
                              ? access.points.Range(RestOf(*access.offset, steps, coordinates))
                              : Interval{-kFar, kFar};
    return {steps, box, Near(rest.least), Near(rest.most + access.use->bytes),
            access.use->kind != Kind::kLoad};
  }

  // Returns false if there are too many.
  bool ListOffsets(const Access& access, const Touch& touch,
                   std::vector<ArrayFootprint::Offset>& offsets) const {
    if (!access.offset || touch.begin == -kFar || touch.end == kFar) return false;
    const LinearForm rest = RestOf(*access.offset, touch.steps, threads_);
    Polytope points = access.points;
    size_t count = 0;
    for (int64_t at = touch.begin; at + access.use->bytes <= touch.end;) {
      const ArrayFootprint::Offset offset = {at, access.use->bytes, touch.stores};
      if (!std::ranges::contains(offsets, offset)) offsets.push_back(offset);
      if (++count > kMaxOffsets / 8 || offsets.size() > kMaxOffsets) return false;
      if (at + access.use->bytes == touch.end) break;
      points.Require(rest + -(at + 1));
      if (points.IsEmpty()) break;
      // The form takes only every so many values.
      const int64_t stride = std::accumulate(rest.steps.begin(), rest.steps.end(), int64_t{0},
                                             std::gcd<int64_t, int64_t>);
      const Int128 least = std::max<Int128>(at + 1, points.Range(rest).least) - rest.constant;
      at = Near(rest.constant - FloorDivide(-least, std::max<int64_t>(stride, 1)) * stride);
    }
    return true;
  }

  bool IsMadeByAllInner(const Access& access) const {
    if (!access.conditions || !launch_.is_exact) return false;
    Polytope inner;
    for (size_t at = 0; at < kLaunchDimensions; ++at)
      inner.AddVariable(launch_.first[at], launch_.last[at]);
    for (size_t d = 0; d < 3; ++d) {
      inner.Require(threads_[d] + -result_.inner.first[d]);
      inner.Require(-threads_[d] + result_.inner.last[d]);
    }
    return std::ranges::all_of(*access.conditions,
                               [&](const LinearForm& one) { return inner.IsNeverNegative(one); });
  }

  void Describe(uint32_t array) {
    const Access* main = nullptr;
    const auto rank = [](const Access* one) {
      return std::pair(one->Volume(), one->use->kind != Kind::kLoad);
    };
    for (const Access& access : accesses_) {
      if (access.array == array && access.offset && (main == nullptr || rank(&access) > rank(main)))
        main = &access;
    }
    ArrayFootprint& footprint = result_.arrays[array];
    Coordinates block_steps{};
    if (main != nullptr) {
      footprint.steps = StepsOf(*main->offset, threads_, main->points, result_.all);
      block_steps = StepsOf(*main->offset, blocks_, main->points, all_blocks_);
    }
    footprint.offsets.emplace();
    absl::flat_hash_map<const MemoryUse*, std::pair<int64_t, int64_t>> reaches;
    for (const Access& access : accesses_) {
      if (access.array != array) continue;
      footprint.loads |= access.use->kind != Kind::kStore;
      footprint.stores |= access.use->kind != Kind::kLoad;
      footprint.has_atomics |= access.use->kind == Kind::kAtomic;
      const Touch touch = TouchOf(access, footprint.steps, threads_, access.box);
      AddTouch(touch, footprint.by_thread);
      footprint.is_stored_by_inner |= access.use->kind == Kind::kStore && IsMadeByAllInner(access);
      auto& [begin, end] = reaches.try_emplace(access.use, touch.begin, touch.end).first->second;
      std::tie(begin, end) = std::pair(std::min(begin, touch.begin), std::max(end, touch.end));
      if (!launch_.rank)
        AddTouch(TouchOf(access, block_steps, blocks_, all_blocks_), footprint.by_block);
      if (footprint.offsets && !ListOffsets(access, touch, *footprint.offsets))
        footprint.offsets.reset();
    }
    for (const auto& [use, reach] : reaches)
      footprint.moving_accesses += reach.second - reach.first > use->bytes;
  }

  void FindOverwritten() {
    std::vector<Footprint> footprints;
    for (size_t at = 0; at < arrays_.size(); ++at) {
      if (launch_.arguments.relocations[at].kind != Relocation::Kind::kOperand) continue;
      ArrayFootprint& array = result_.arrays[arrays_[at]];
      if (!array.stores || array.loads || !array.offsets ||
          result_.active.Volume() * std::abs(array.steps[0]) < launch_.sizes[at])
        continue;
      if (footprints.empty()) footprints = FootprintsOf(summary_, launch_);
      array.is_overwritten |= footprints[at].written_bytes >= launch_.sizes[at];
    }
  }

  const Summary& summary_;
  const Launch& launch_;
  const std::span<const uint32_t> arrays_;
  Cases cases_;
  Forms threads_;
  Forms blocks_;
  ThreadBox all_blocks_;
  std::vector<Access> accesses_;
  ThreadFootprints result_;
};

}  // namespace

ThreadBox ThreadBox::Hull(const ThreadBox& other) const {
  if (Volume() == 0 || other.Volume() == 0) return Volume() == 0 ? other : *this;
  ThreadBox hull;
  for (size_t d = 0; d < 3; ++d) {
    hull.first[d] = std::min(first[d], other.first[d]);
    hull.last[d] = std::max(last[d], other.last[d]);
  }
  return hull;
}

ThreadBox ThreadBox::Overlap(const ThreadBox& other) const {
  ThreadBox overlap;
  for (size_t d = 0; d < 3; ++d) {
    overlap.first[d] = std::max(first[d], other.first[d]);
    overlap.last[d] = std::min(last[d], other.last[d]);
  }
  return overlap.Volume() == 0 ? ThreadBox() : overlap;
}

void AddTouch(const Touch& touch, std::vector<Touch>& touches) {
  const auto same = std::ranges::find_if(touches, [&](const Touch& other) {
    return other.steps == touch.steps && other.begin == touch.begin && other.end == touch.end &&
           other.stores == touch.stores;
  });
  same == touches.end() ? touches.push_back(touch) : void(same->box = same->box.Hull(touch.box));
}

bool MayMeetAcrossThreads(const Touch& a, const Touch& b) {
  const Interval ours = BytesOf(a);
  const Interval theirs = BytesOf(b);
  if (ours.most < theirs.least || theirs.most < ours.least) return false;
  if (a.box.Volume() == 1 && a.box == b.box) return false;
  return a.steps != b.steps ||
         DistanceSearch(a, b).Finds({Int128{a.begin} - b.end + 1, Int128{a.end} - b.begin - 1});
}

std::optional<ThreadFootprints> FindThreadFootprints(const Summary& summary, const Launch& launch,
                                                     std::span<const uint32_t> arrays) {
  return Finder(summary, launch, arrays).Run();
}

}  // namespace weft
