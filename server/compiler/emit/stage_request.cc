#include "server/compiler/emit/stage_request.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

using Schedule = SpecialisedKernel::Schedule;
using Stage = SpecialisedKernel::Stage;

constexpr size_t kMaxChangingWords = kMaxVariables - 6;

// The kernel's numbers in one pass of one launch.
struct Pass {
  std::optional<int64_t> operator()(const SpecialisedKernel::Number& number) const {
    const std::optional<int64_t> argument =
        number.argument ? arguments[*number.argument + (number.is_table ? count : 0)] : 0;
    return argument.transform([&](uint64_t word) {
      return static_cast<int64_t>(word + number.constant + count * number.step);
    });
  }
  // Only a stage's words can be unknown.
  int64_t Known(const SpecialisedKernel::Number& number) const {
    return (*this)(number).value_or(0);
  }

  const std::vector<std::optional<int64_t>>& arguments;
  uint64_t count = 0;
};

void ForEachPass(const SpecialisedKernel& kernel, const SpecialisedKernel::Loop& loop,
                 absl::FunctionRef<void(const Pass&)> visit) {
  for (const auto& arguments : kernel.launches) {
    for (Pass pass = {arguments}; std::cmp_less(pass.count, pass.Known(loop.passes)); ++pass.count)
      visit(pass);
  }
}

Interval RangeOf(const LinearForm& form, const LiftRequest::Setting& setting) {
  Polytope box;
  for (size_t at = 0; at < 3; ++at) box.AddVariable(setting.least[at], setting.most[at]);
  return box.Hull(form);
}

void BoundCells(const SpecialisedKernel::Tiling& tiling, bool is_inner,
                LiftRequest::Setting& setting) {
  for (size_t d = 0; d < 3; ++d) {
    setting.least[d] = is_inner ? tiling.edge[d] : 0;
    setting.most[d] = tiling.domain[d] - 1 - setting.least[d];
  }
}

// Returns false if the stage has no such thread.
bool BoundThreads(const SpecialisedKernel& kernel, const Stage& stage, const Pass& pass,
                  bool is_inner, LiftRequest::Setting& setting) {
  const std::array<int64_t, 3> block = {stage.block.x, stage.block.y, stage.block.z};
  const bool is_tiled = kernel.schedule == Schedule::kTiles;
  const SpecialisedKernel::Box& box = is_inner && !is_tiled ? kernel.inner : stage.box;
  if (is_tiled) BoundCells(kernel.tiling, is_inner, setting);
  for (size_t d = 0; d < 3; ++d) {
    if (stage.keeps_blocks) {
      setting.most[d] = block[d] - 1;
      setting.most[3 + d] = pass.Known(stage.grid[d]) - 1;
      continue;
    }
    const int64_t first = pass.Known(box.first[d]);
    const int64_t last = pass.Known(box.last[d]);
    setting.least[3 + d] = first / block[d];
    setting.most[3 + d] = last / block[d];
    if (!is_tiled) std::tie(setting.least[d], setting.most[d]) = std::pair(first, last);
    if (!is_tiled || std::ranges::count(stage.axes[d], 0) != 2) continue;
    const size_t level = std::ranges::max_element(stage.axes[d]) - stage.axes[d].begin();
    setting.least[level] = std::max(setting.least[level], first - stage.origin[d]);
    setting.most[level] = std::min(setting.most[level], last - stage.origin[d]);
  }
  return std::ranges::equal(setting.least, setting.most, std::less_equal());
}

}  // namespace

LinearForm CoordinateOf(const SpecialisedKernel& kernel, const Stage& stage, size_t d) {
  if (kernel.schedule != Schedule::kTiles) return LinearForm::Variable(d);
  LinearForm form = LinearForm::Constant(stage.origin[d]);
  std::ranges::copy(stage.axes[d], form.steps.begin());
  return form;
}

LiftRequest RequestFor(const SpecialisedKernel& kernel, const SpecialisedKernel::Loop& loop,
                       const Stage& stage, bool is_inner) {
  LiftRequest request = {.words = static_cast<uint32_t>(stage.words.size()),
                         .unrolled_instructions = kernel.unrolled_instructions,
                         .block = stage.block};
  for (uint32_t word = 0; word < request.words; ++word) {
    if (stage.words[word].array) request.pointers.push_back(word);
    const SpecialisedKernel::Number& number = stage.words[word].number;
    if ((number.argument || number.step != 0) && request.changing_words.size() < kMaxChangingWords)
      request.changing_words.push_back(word);
  }
  if (is_inner && kernel.schedule == Schedule::kThreads) {
    request.items = kernel.items.Volume();
    request.item_dimension = kernel.items.y > 1 ? 1 : 0;
    request.item_stride = kernel.items.y > 1 ? 1 : kernel.block.x;
  }
  const std::array<int64_t, 3> block = {stage.block.x, stage.block.y, stage.block.z};
  for (size_t d = 0; d < 3; ++d) {
    request.blocks[d] = LinearForm::Variable(3 + d);
    request.threads[d] =
        stage.keeps_blocks ? LinearForm::Variable(d) : CoordinateOf(kernel, stage, d);
    if (stage.kind == Stage::Kind::kKernel && !stage.keeps_blocks)
      request.threads[d] = request.threads[d] - request.blocks[d] * block[d];
  }
  ForEachPass(kernel, loop, [&](const Pass& pass) {
    LiftRequest::Setting setting;
    for (const auto& [number, array] : stage.words) {
      // StartOf in prelude/specialised/lifted.h gives an array the same address.
      const uint64_t start = array ? uint64_t{*array + 1} << 48 : 0;
      setting.words.push_back(pass(number).transform(
          [&](uint64_t word) { return static_cast<int64_t>(word + start); }));
    }
    std::ranges::transform(stage.grid, setting.grid.begin(), pass);
    if (BoundThreads(kernel, stage, pass, is_inner, setting))
      request.settings.push_back(std::move(setting));
  });
  SortUnique(request.settings);
  return request;
}

bool HasAllInnerCells(const SpecialisedKernel& kernel, const SpecialisedKernel::Loop& loop,
                      const Stage& stage) {
  LiftRequest::Setting cells;
  BoundCells(kernel.tiling, /*is_inner=*/true, cells);
  bool has_all = true;
  ForEachPass(kernel, loop, [&](const Pass& pass) {
    for (size_t d = 0; d < 3; ++d) {
      const auto [least, most] = RangeOf(CoordinateOf(kernel, stage, d), cells);
      has_all &= least >= pass.Known(stage.box.first[d]) && most <= pass.Known(stage.box.last[d]);
    }
  });
  return has_all;
}

}  // namespace weft
