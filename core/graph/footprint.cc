#include "core/graph/footprint.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "absl/container/inlined_vector.h"
#include "core/graph/kernel.h"

namespace weft {
namespace {

// Numbers stay below this, so that no sum of a few of them overflows.
constexpr int64_t kHuge = int64_t{1} << 58;

std::optional<int64_t> Product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product <= -kHuge || product >= kHuge) return {};
  return product;
}

// A polynomial whose only unknowns are a point's coordinates.
struct Linear {
  LaunchPoint steps{};
  int64_t constant = 0;
  std::optional<uint32_t> operand;  // Set if it is an address in that operand.

  LaunchPoint Corner(const LaunchBox& box, bool highest) const {
    LaunchPoint point;
    for (size_t d = 0; d < kLaunchDimensions; ++d) {
      point[d] = (steps[d] > 0) == highest && steps[d] != 0 ? box.last[d] : box.first[d];
    }
    return point;
  }
  int64_t Extreme(const LaunchBox& box, bool highest) const {
    const LaunchPoint point = Corner(box, highest);
    int64_t value = constant;
    for (size_t d = 0; d < kLaunchDimensions; ++d) value += steps[d] * point[d];
    return value;
  }
};

// The threads that make an access, and where.
struct Region {
  Linear address;
  int64_t bytes = 0;
  LaunchBox box;
  bool is_empty = false;
  bool has_own_coordinates = true;  // Not once two dimensions have become one.
};

int64_t FloorDivide(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

// Makes one dimension of two that every form sees only as `inner + extent * outer`, as it does a
// thread's index and its block's.
void MergeDimensions(Region& region, std::span<Linear> conditions) {
  LaunchBox& box = region.box;
  for (size_t inner = 0; inner < kLaunchDimensions; ++inner) {
    for (size_t outer = 0; outer < kLaunchDimensions; ++outer) {
      const int64_t extent = box.last[inner] + 1;
      const auto agrees = [&](const Linear& form) {
        return Product(form.steps[inner], extent) == form.steps[outer];
      };
      const auto has_both = [&](const Linear& form) {
        return form.steps[inner] != 0 && form.steps[outer] != 0;
      };
      if (inner == outer || box.first[inner] != 0 || box.first[outer] != 0 ||
          !agrees(region.address) || !std::ranges::all_of(conditions, agrees) ||
          std::ranges::none_of(conditions, has_both)) {
        continue;
      }
      box.last[inner] += extent * std::exchange(box.last[outer], 0);
      region.address.steps[outer] = 0;
      for (Linear& condition : conditions) condition.steps[outer] = 0;
      region.has_own_coordinates = false;
    }
  }
}

// Cuts the box down to the threads that meet the conditions. Returns false if those are no box.
bool Restrict(Region& region, std::span<Linear> conditions) {
  MergeDimensions(region, conditions);
  LaunchBox& box = region.box;
  for (const Linear& condition : conditions) {
    region.is_empty = condition.Extreme(box, /*highest=*/true) < 0;
    if (region.is_empty) return true;
    if (std::ranges::count(condition.steps, 0) != kLaunchDimensions - 1) continue;
    const size_t d =
        std::ranges::find_if(condition.steps, std::identity()) - condition.steps.begin();
    if (const int64_t step = condition.steps[d]; step > 0) {
      box.first[d] = std::max(box.first[d], -FloorDivide(condition.constant, step));
    } else {
      box.last[d] = std::min(box.last[d], FloorDivide(condition.constant, -step));
    }
  }
  return std::ranges::all_of(conditions,
                             [&](const Linear& one) { return one.Extreme(box, false) >= 0; });
}

// Returns the first byte and the end of a region, if it has every byte between them.
std::optional<std::pair<int64_t, int64_t>> AsInterval(const Region& region) {
  std::array<std::pair<int64_t, int64_t>, kLaunchDimensions> steps_and_counts;
  for (size_t d = 0; d < kLaunchDimensions; ++d) {
    steps_and_counts[d] = {std::abs(region.address.steps[d]),
                           region.box.last[d] - region.box.first[d]};
  }
  std::ranges::sort(steps_and_counts);
  int64_t length = region.bytes;
  for (const auto& [step, count] : steps_and_counts) {
    if (count != 0 && step > length) return std::nullopt;
    length += step * count;
  }
  const int64_t begin = region.address.Extreme(region.box, /*highest=*/false);
  return std::pair(begin, begin + length);
}

// How many bytes from the start the stores leave no gap in.
int64_t WrittenBytes(std::vector<Region>& stores) {
  // Stores to a struct's fields are each sparse, and dense together.
  const auto pattern = [](const Region& one) {
    return std::tie(one.address.steps, one.box.first, one.box.last);
  };
  std::ranges::sort(stores, {}, [&](const Region& one) {
    return std::tuple(pattern(one), one.address.constant);
  });
  std::vector<std::pair<int64_t, int64_t>> intervals;
  for (auto next = stores.begin(); next != stores.end();) {
    Region joined = *next;
    for (++next; next != stores.end() && pattern(*next) == pattern(joined) &&
                 next->address.constant <= joined.address.constant + joined.bytes;
         ++next) {
      joined.bytes =
          std::max(joined.bytes, next->address.constant + next->bytes - joined.address.constant);
    }
    if (const auto interval = AsInterval(joined)) intervals.push_back(*interval);
  }
  std::ranges::sort(intervals);
  int64_t written = 0;
  for (const auto& [begin, end] : intervals) {
    if (begin <= written) written = std::max(written, end);
  }
  return written;
}

class Evaluator {
 public:
  Evaluator(const TaskArguments& arguments, const LaunchBox& box)
      : arguments_(arguments), box_(box) {}

  // Returns the operands that the use may touch.
  absl::InlinedVector<uint32_t, 2> OperandsOf(const MemoryUse& use) const {
    absl::InlinedVector<uint32_t, 2> operands;
    for (const Relocation& relocation : arguments_.relocations) {
      if (relocation.kind == Relocation::Kind::kOperand &&
          std::ranges::contains(use.sources, relocation.at / kArgumentAlignment)) {
        operands.push_back(relocation.index);
      }
    }
    return operands;
  }

  std::optional<Region> RegionOf(const MemoryUse::Exact& use) const {
    for (const Polynomial& assumption : use.assumption) {
      const std::optional<Linear> form = Evaluate(assumption);
      if (!form || form->operand || form->Extreme(box_, /*highest=*/false) < 0) return std::nullopt;
    }
    absl::InlinedVector<Linear, 4> conditions;
    for (const Polynomial& condition : use.condition) {
      const std::optional<Linear> form = Evaluate(condition);
      if (!form || form->operand) return std::nullopt;
      conditions.push_back(*form);
    }
    const std::optional<Linear> address = Evaluate(use.address);
    if (!address || !address->operand) return std::nullopt;
    Region region = {*address, use.bytes, box_};
    return Restrict(region, conditions) ? std::optional(region) : std::nullopt;
  }

 private:
  std::optional<Linear> Evaluate(const Polynomial& polynomial) const {
    Linear form;
    for (const Term& term : polynomial) {
      if (!Add(term, form)) return std::nullopt;
    }
    for (size_t d = 0; d < kLaunchDimensions; ++d) {
      if (!Product(form.steps[d], box_.first[d]) || !Product(form.steps[d], box_.last[d]))
        return std::nullopt;
      if (box_.first[d] == box_.last[d])
        form.constant += std::exchange(form.steps[d], 0) * box_.first[d];
    }
    return form;
  }

  bool Add(const Term& term, Linear& form) const {
    std::optional<int64_t> value = Product(term.coefficient, 1);
    int64_t* sum = &form.constant;
    for (const Symbol& symbol : term.factors) {
      if (!value) return false;
      if (symbol.kind == Symbol::Kind::kArgument) {
        const Relocation* relocation = RelocationOver(symbol);
        if (relocation == nullptr) {
          value =
              ArgumentAt(symbol).and_then([&](int64_t factor) { return Product(*value, factor); });
          continue;
        }
        const bool is_base = relocation->kind == Relocation::Kind::kOperand &&
                             symbol.at == relocation->at && symbol.bytes == 8 &&
                             term.factors.size() == 1 && term.coefficient == 1 && !form.operand;
        form.operand = relocation->index;
        return is_base;
      }
      const bool of_grid =
          symbol.kind == Symbol::Kind::kBlock || symbol.kind == Symbol::Kind::kGridExtent;
      const size_t d = size_t{symbol.at} + (of_grid ? 3 : 0);
      if (d >= kLaunchDimensions) return false;
      if (symbol.kind == Symbol::Kind::kBlockExtent || symbol.kind == Symbol::Kind::kGridExtent) {
        value = Product(*value, box_.last[d] + 1);
      } else if (std::exchange(sum, &form.steps[d]) != &form.constant) {
        return false;
      }
    }
    return value && Product(*sum += *value, 1);
  }

  // What is filled in later isn't known yet. An integer ends within its word, and a loop's index
  // within two.
  const Relocation* RelocationOver(const Symbol& symbol) const {
    for (const Relocation& relocation : arguments_.relocations) {
      const uint64_t end =
          (relocation.at / kArgumentAlignment + 1) * kArgumentAlignment +
          (relocation.kind == Relocation::Kind::kLoopIndex ? kArgumentAlignment : 0);
      if (symbol.at < end && relocation.at < uint64_t{symbol.at} + symbol.bytes) return &relocation;
    }
    return nullptr;
  }

  std::optional<int64_t> ArgumentAt(const Symbol& symbol) const {
    if (symbol.bytes == 0 || symbol.bytes > 8 ||
        size_t{symbol.at} + symbol.bytes > arguments_.bytes.size()) {
      return std::nullopt;
    }
    uint64_t bits = 0;
    std::memcpy(&bits, arguments_.bytes.data() + symbol.at, symbol.bytes);
    const int spare = 64 - 8 * symbol.bytes;
    return symbol.is_signed ? static_cast<int64_t>(bits << spare) >> spare
                            : static_cast<int64_t>(bits);
  }

  const TaskArguments& arguments_;
  const LaunchBox& box_;
};

void NoteExtremes(const Region& region, bool stores, Footprint& footprint) {
  for (const bool highest : {false, true}) {
    const int64_t byte =
        region.address.Extreme(region.box, highest) + (highest ? region.bytes - 1 : 0);
    std::optional<Footprint::Extreme>& known = highest ? footprint.highest : footprint.lowest;
    if (known && (highest ? known->byte >= byte : known->byte <= byte)) continue;
    known = {byte, stores};
    if (region.has_own_coordinates) known->point = region.address.Corner(region.box, highest);
  }
}

}  // namespace

std::vector<Footprint> FootprintsOf(const Summary& summary, const TaskArguments& arguments,
                                    const LaunchBox& box, size_t operands) {
  struct Progress {
    std::vector<Region> stores;
    std::optional<uint32_t> first_load_block;
    bool may_have_stored_first = false;
  };
  const Evaluator evaluator(arguments, box);
  std::vector<Footprint> footprints(operands);
  std::vector<Progress> all_progress(operands);
  for (const MemoryUse& use : summary.uses) {
    using enum MemoryUse::Kind;
    auto touched = evaluator.OperandsOf(use);
    if (touched.empty()) continue;
    const std::optional<Region> region = use.exact ? evaluator.RegionOf(*use.exact) : std::nullopt;
    if (region && region->is_empty) continue;
    if (region) touched = {*region->address.operand};
    for (const uint32_t operand : touched) {
      Footprint& footprint = footprints[operand];
      Progress& progress = all_progress[operand];
      footprint.may_read |= use.kind != kStore;
      footprint.may_store |= touched.size() == 1 && (use.kind == kStore || use.kind == kAtomic);
      progress.may_have_stored_first |= use.kind != kLoad && progress.first_load_block != use.block;
      if (!region) continue;
      NoteExtremes(*region, use.kind != kLoad, footprint);
      if (use.kind == kStore) progress.stores.push_back(*region);
      if (use.kind == kLoad && !progress.first_load_block) progress.first_load_block = use.block;
    }
  }
  for (size_t operand = 0; operand < operands; ++operand) {
    Progress& progress = all_progress[operand];
    footprints[operand].surely_reads_first =
        progress.first_load_block && !progress.may_have_stored_first;
    footprints[operand].written_bytes = WrittenBytes(progress.stores);
  }
  return footprints;
}

}  // namespace weft
