#include "core/plan/specialise/draft.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "core/plan/steps.h"

namespace weft {
namespace {

using Stage = SpecialisedKernel::Stage;
using Series = Draft::Series;

// These bound the time that a plan's kernels take to compile.
constexpr size_t kMaxFamilies = 24;
constexpr size_t kMaxStagesOfCode = 64;
constexpr uint64_t kMaxInstructions = 4000;
constexpr size_t kMaxArrays = 64;
constexpr size_t kMaxPeriod = 24;
// A family with no more sets of numbers than this gets a kernel for each.
constexpr size_t kMaxKernelsOfAFamily = 2;
// This keeps a launch's arguments within the 32 KiB that CUDA takes.
constexpr size_t kMaxIrregularWords = 1024;
constexpr size_t kMaxArgumentWords = 3900;

constexpr size_t kNumbersOfTwoBoxes = 12;

void AppendBox(const ThreadBox& box, std::vector<Series>& numbers) {
  for (const Coordinates& corner : {box.first, box.last}) {
    for (const int64_t coordinate : corner) numbers.push_back({{coordinate}});
  }
}

bool SamePatches(const Series& a, const Series& b) {
  const auto fields = [](const Patch& patch) {
    return std::tuple(patch.at, patch.kind, patch.bytes, patch.index);
  };
  return std::ranges::equal(a.patches, b.patches, {}, fields, fields);
}

bool operator==(const Series& a, const Series& b) {
  return a.values == b.values && SamePatches(a, b);
}

int64_t Difference(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) - b);
}

// Whether each value is the one before it plus the step.
bool GoesBy(const std::vector<int64_t>& values, int64_t step) {
  return std::ranges::adjacent_find(values, [&](int64_t a, int64_t b) {
           return Difference(b, a) != step;
         }) == values.end();
}

// Completes the stage, and returns its numbers.
std::vector<Series> Describe(const Candidate& candidate, std::vector<BufferId>& buffers,
                             Stage& stage) {
  stage.kind = candidate.kind;
  stage.kernel = candidate.kernel;
  stage.unit_bytes = candidate.unit_bytes;
  stage.block = candidate.shape.block;
  const std::string_view bytes = candidate.arguments.bytes;
  stage.words.resize(bytes.size() / kArgumentAlignment);
  std::vector<Series> numbers(stage.words.size(), {{0}});
  for (size_t word = 0; word < numbers.size(); ++word)
    std::memcpy(numbers[word].values.data(), &bytes[word * kArgumentAlignment], kArgumentAlignment);
  for (Patch patch : candidate.arguments.patches) {
    const size_t word = patch.at / kArgumentAlignment;
    patch.at %= kArgumentAlignment;
    if (patch.kind != Patch::Kind::kReadAddress && patch.kind != Patch::Kind::kWriteAddress) {
      numbers[word].patches.push_back(patch);
      continue;
    }
    const BufferId buffer{patch.index};
    stage.words[word].array = std::ranges::find(buffers, buffer) - buffers.begin();
    if (stage.words[word].array == buffers.size()) buffers.push_back(buffer);
  }
  const Dim3 grid =
      candidate.threads.read_grid || stage.keeps_blocks ? candidate.shape.grid : Dim3{0, 0, 0};
  for (const uint32_t extent : {grid.x, grid.y, grid.z}) numbers.push_back({{extent}});
  AppendBox(stage.keeps_blocks ? ThreadBox() : candidate.box(), numbers);
  return numbers;
}

// Makes one of the kernel's numbers from its values in a family's drafts, and appends the words
// that each draft must pass for it.
class ArgumentWriter {
 public:
  explicit ArgumentWriter(size_t drafts) : arguments_(drafts) {}

  SpecialisedKernel::Number Add(std::vector<Series> all) {
    SpecialisedKernel::Number number;
    size_t longest = 1;
    for (const Series& series : all) {
      if (series.values.size() > longest)
        number.step = Difference(series.values[1], series.values[0]);
      longest = std::max(longest, series.values.size());
    }
    number.is_table = std::ranges::any_of(
        all, [&](const Series& one) { return !GoesBy(one.values, number.step); });
    if (number.is_table) number.step = 0;
    for (Series& series : all) series.values.resize(number.is_table ? longest : 1);
    if (!number.is_table && all[0].patches.empty() &&
        std::ranges::all_of(all, [&](const Series& one) { return one == all[0]; })) {
      number.constant = all[0].values[0];
      return number;
    }
    // The optimiser gains by knowing that two stages have the same value.
    const auto same = std::ranges::find_if(known_, [&](const auto& one) {
      return std::ranges::equal(one.first, all,
                                [](const Series& a, const Series& b) { return a == b; });
    });
    number.argument = same == known_.end() ? words() : same->second;
    if (same != known_.end()) return number;
    for (size_t draft = 0; draft < all.size(); ++draft) {
      for (Patch patch : all[draft].patches) {
        patch.at += *number.argument * kArgumentAlignment;
        arguments_[draft].patches.push_back(patch);
      }
      for (const int64_t value : all[draft].values) AppendWord(arguments_[draft], value);
    }
    known_.emplace_back(std::move(all), *number.argument);
    return number;
  }

  uint32_t words() const { return arguments_[0].bytes.size() / kArgumentAlignment; }

  std::vector<std::optional<int64_t>> KnownWordsOf(size_t draft) const {
    std::vector<std::optional<int64_t>> known(words(), 0);
    for (size_t word = 0; word < known.size(); ++word)
      std::memcpy(&*known[word], &arguments_[draft].bytes[word * kArgumentAlignment],
                  kArgumentAlignment);
    for (const Patch& patch : arguments_[draft].patches)
      known[patch.at / kArgumentAlignment].reset();
    return known;
  }

  LaunchStep LaunchOf(const Draft& draft, size_t number, KernelId kernel) const {
    LaunchStep launch = {.kernel = kernel,
                         .shape = {draft.grid, draft.kernel.block, draft.shared_bytes},
                         .code = draft.kernel.overlaps ? LaunchStep::Code::kSpecialisedToOverlap
                                                       : LaunchStep::Code::kSpecialised};
    for (size_t at = 0; at < draft.buffers.size(); ++at) {
      const SpecialisedKernel::Array& array = draft.kernel.arrays[at];
      AppendAddress(launch.arguments, draft.buffers[at], array.is_written && !array.has_target);
    }
    for (const BufferId target : draft.targets)
      AppendAddress(launch.arguments, target, /*write=*/true);
    for (Patch patch : arguments_[number].patches) {
      patch.at += launch.arguments.bytes.size();
      launch.arguments.patches.push_back(patch);
    }
    launch.arguments.bytes += arguments_[number].bytes;
    if (words() == 0) AppendWord(launch.arguments, 0);
    AppendWord(launch.arguments, 0);
    return launch;
  }

 private:
  std::vector<Arguments> arguments_;
  std::vector<std::pair<std::vector<Series>, uint32_t>> known_;
};

}  // namespace

Draft::Draft(Candidates candidates, std::vector<Stage> stages)
    : numbers(kNumbersOfTwoBoxes, {{0}}) {
  std::vector<std::vector<Series>> own;
  std::vector<size_t> arrays_so_far;
  for (size_t at = 0; at < stages.size() && (at == 0 || buffers.size() < kMaxArrays); ++at) {
    own.push_back(Describe(candidates[at], buffers, stages[at]));
    arrays_so_far.push_back(buffers.size());
  }
  const auto repeats = [&](size_t at, size_t earlier) {
    return stages[at] == stages[earlier] &&
           std::ranges::equal(own[at], own[earlier], [](const Series& a, const Series& b) {
             return SamePatches(a, b) && (a.patches.empty() || a.values == b.values);
           });
  };
  size_t stages_of_code = 0;
  uint64_t instructions = 0;
  size_t irregular_words = 0;
  while (length < own.size()) {
    size_t period = 1;
    size_t passes = 1;
    for (size_t tried = 1; tried <= kMaxPeriod && length + 2 * tried <= own.size(); ++tried) {
      size_t end = length + tried;
      while (end < own.size() && repeats(end, end - tried)) ++end;
      const size_t count = (end - length) / tried;
      // Two passes are better left with their own constants, unless they are long.
      if (count >= (tried > 2 ? 2 : 3) && count * tried > passes * period)
        std::tie(period, passes) = std::pair(tried, count);
    }
    stages_of_code += period;
    for (const Candidate& candidate : candidates.subspan(length, period))
      instructions += candidate.threads.instructions;
    if (length > 0 && (stages_of_code > kMaxStagesOfCode || instructions > kMaxInstructions ||
                       irregular_words > kMaxIrregularWords))
      break;
    if (length == 0 && instructions > kMaxInstructions) period = passes = 1;
    const auto series_of = [&](size_t stage, size_t number, size_t count) {
      Series series = own[length + stage][number];
      for (size_t pass = 1; pass < count && series.patches.empty(); ++pass)
        series.values.push_back(own[length + pass * period + stage][number].values[0]);
      return series;
    };
    size_t irregular = 0;
    for (size_t stage = 0; stage < period && passes > 2; ++stage) {
      for (size_t number = 0; number < own[length + stage].size(); ++number) {
        const std::vector<int64_t> values = series_of(stage, number, passes).values;
        irregular += values.size() > 1 && !GoesBy(values, Difference(values[1], values[0])) ? 1 : 0;
      }
    }
    if (irregular > 0)
      passes = std::min(passes, std::max<size_t>(kMaxIrregularWords / irregular, 1));
    irregular_words += irregular * passes;
    numbers.push_back({{static_cast<int64_t>(passes)}});
    kernel.loops.push_back({.stages = {stages.begin() + length, stages.begin() + length + period}});
    for (size_t stage = 0; stage < period; ++stage) {
      for (size_t number = 0; number < own[length + stage].size(); ++number)
        numbers.push_back(series_of(stage, number, passes));
    }
    length += period * passes;
  }
  buffers.resize(length == 0 ? 0 : arrays_so_far[length - 1]);
  kernel.arrays.resize(buffers.size());
  for (const Candidate& candidate : candidates.first(length)) {
    for (const Patch& patch : candidate.arguments.patches) {
      if (patch.kind == Patch::Kind::kWriteAddress)
        kernel.arrays[std::ranges::find(buffers, BufferId{patch.index}) - buffers.begin()]
            .is_written = true;
    }
  }
}

void Draft::SetBoxes(const ThreadBox& box, const ThreadBox& inner) {
  std::vector<Series> boxes;
  AppendBox(box, boxes);
  AppendBox(inner, boxes);
  std::ranges::move(boxes, numbers.begin());
}

void ForEachNumber(SpecialisedKernel& kernel,
                   absl::FunctionRef<void(SpecialisedKernel::Number&)> visit) {
  const auto visit_box = [&](SpecialisedKernel::Box& box) {
    std::ranges::for_each(box.first, visit);
    std::ranges::for_each(box.last, visit);
  };
  visit_box(kernel.box);
  visit_box(kernel.inner);
  for (auto& [passes, stages] : kernel.loops) {
    visit(passes);
    for (Stage& stage : stages) {
      std::ranges::for_each(stage.words, visit, &SpecialisedKernel::Word::number);
      std::ranges::for_each(stage.grid, visit);
      visit_box(stage.box);
    }
  }
}

std::optional<size_t> DraftTable::Add(std::vector<Draft> drafts) {
  const size_t first = drafts_.size();
  const size_t families = families_.size();
  for (Draft& draft : drafts) {
    const auto family = std::ranges::find_if(families_, [&](const std::vector<size_t>& members) {
      return drafts_[members[0]].kernel == draft.kernel;
    });
    (family == families_.end() ? families_.emplace_back() : *family).push_back(drafts_.size());
    drafts_.push_back(std::move(draft));
  }
  if (families_.size() <= kMaxFamilies) return first;
  families_.resize(families);
  for (std::vector<size_t>& members : families_)
    std::erase_if(members, [&](size_t draft) { return draft >= first; });
  drafts_.erase(drafts_.begin() + static_cast<ptrdiff_t>(first), drafts_.end());
  return std::nullopt;
}

std::vector<LaunchStep> DraftTable::Finish(KernelId first,
                                           std::vector<SpecialisedKernel>& kernels) && {
  std::vector<LaunchStep> launches(drafts_.size());
  const auto same_numbers = [&](size_t a, size_t b) {
    return std::ranges::equal(drafts_[a].numbers, drafts_[b].numbers,
                              [](const Series& x, const Series& y) { return x == y; });
  };
  // Returns false, having done nothing, if the kernel would have too many arguments.
  const auto finish = [&](std::span<const size_t> members) {
    SpecialisedKernel kernel = drafts_[members[0]].kernel;
    ArgumentWriter writer(members.size());
    size_t position = 0;
    ForEachNumber(kernel, [&](SpecialisedKernel::Number& number) {
      std::vector<Series> all;
      for (const size_t member : members) all.push_back(drafts_[member].numbers[position]);
      number = writer.Add(std::move(all));
      ++position;
    });
    if (writer.words() > kMaxArgumentWords && members.size() > 1) return false;
    kernel.argument_words = std::max(writer.words(), 1U);
    for (size_t at = 0; at < members.size(); ++at)
      launches[members[at]] =
          writer.LaunchOf(drafts_[members[at]], at,
                          KernelId{Number(first) + static_cast<uint32_t>(kernels.size())});
    for (size_t at = 0; at < members.size(); ++at)
      kernel.launches.push_back(writer.KnownWordsOf(at));
    SortUnique(kernel.launches);
    kernels.push_back(std::move(kernel));
    return true;
  };
  for (size_t family = 0; family < families_.size(); ++family) {
    const std::vector<size_t> members = families_[family];
    std::vector<std::vector<size_t>> alike;
    for (size_t at = 0; at < members.size() && alike.size() <= kMaxKernelsOfAFamily; ++at) {
      const auto same = std::ranges::find_if(
          alike, [&](const auto& set) { return same_numbers(set[0], members[at]); });
      (same == alike.end() ? alike.emplace_back() : *same).push_back(members[at]);
    }
    // A tiled kernel is slow to compile, and its numbers differ only in how many passes it makes.
    if (alike.size() <= kMaxKernelsOfAFamily &&
        drafts_[members[0]].kernel.schedule != SpecialisedKernel::Schedule::kTiles) {
      for (const std::vector<size_t>& set : alike) finish(set);
    } else if (!finish(members)) {
      const auto middle = members.begin() + std::ssize(members) / 2;
      families_.emplace_back(members.begin(), middle);
      families_.emplace_back(middle, members.end());
    }
  }
  return launches;
}

}  // namespace weft
