#include "core/plan/specialise/candidates.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/footprint/task_launch.h"
#include "core/graph/checks.h"
#include "core/memory/heap_budget.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

constexpr uint32_t kWidestUnit = 16;
constexpr size_t kMaxArgumentBytes = 1024;
// Coordinates, and a little more, fit an int.
constexpr int64_t kMaxExtent = int64_t{1} << 30;
constexpr uint32_t kMaxGridHeight = 65535;
constexpr uint32_t kMaxBlockDepth = 64;
constexpr uint32_t kMaxBlockThreads = 1024;

bool IsAddress(const Patch& patch) {
  return patch.kind == Patch::Kind::kReadAddress || patch.kind == Patch::Kind::kWriteAddress;
}

int64_t WordAt(const Arguments& arguments, size_t word) {
  int64_t value = 0;
  std::memcpy(&value, &arguments.bytes[word * kArgumentAlignment], sizeof value);
  return value;
}

// A launch that the GPU would refuse must still fail.
bool IsAllowed(const LaunchShape& shape, const Threads& threads) {
  const auto [x, y, z] = threads.required_block;
  const auto& [grid, block] = std::pair(shape.grid, shape.block);
  return block.Volume() > 0 &&
         block.Volume() <= std::min(threads.most_of_a_block, kMaxBlockThreads) &&
         (x == 0 || block == Dim3{x, y, z}) && block.z <= kMaxBlockDepth &&
         std::max(grid.y, grid.z) <= kMaxGridHeight && int64_t{grid.x} * block.x <= kMaxExtent;
}

const char* ObstacleInCode(const Kernel& kernel, const Summary* summary,
                           const Candidate& candidate) {
  if (summary == nullptr || !summary->threads.can_be_lifted || summary->uses_variables) {
    return "left $0 [launch|launches] alone whose code is opaque, fused or very long, uses a "
           "module's variables, or has threads that talk through memory";
  }
  const auto& patches = candidate.arguments.patches;
  if (const auto* global = std::get_if<GlobalKernel>(&kernel.code)) {
    const bool fits = global->symbols.empty() &&
                      std::ranges::none_of(global->conversions, &Conversion::is_loaded) &&
                      IsAllowed(candidate.shape, summary->threads);
    return fits ? nullptr
                : "left $0 [launch|launches] alone that [takes|take] scalar data by value, or "
                  "[has|have] a huge grid";
  }
  const auto& body = std::get<ForEachKernel>(kernel.code);
  const auto is_shared = [](const Pointer& one) { return one.sharing != Pointer::Sharing::kNone; };
  const auto is_late = [&](const Patch& one) {
    return one.kind == Patch::Kind::kLoopIndex || one.at < 2 * body.rank * kArgumentAlignment;
  };
  bool fits = kernel.simple && body.rank <= 3 && !kernel.HasChecks() &&
              !std::ranges::contains(body.names, BodyName::Kind::kReduce, &BodyName::kind) &&
              std::ranges::none_of(kernel.pointers, is_shared) &&
              std::ranges::none_of(patches, is_late) && !candidate.arguments.bytes.empty();
  for (uint32_t d = 0; fits && d < body.rank; ++d) {
    const int64_t extent = WordAt(candidate.arguments, 2 * d + 1);
    fits = extent > 0 && extent <= kMaxExtent &&
           std::abs(WordAt(candidate.arguments, 2 * d)) <= kMaxExtent;
  }
  return fits ? nullptr
              : "left $0 [body|bodies] alone that [isn't|aren't] simple, or that [has|have] a "
                "reduction, a check, "
                "a loop's index or four indices";
}

}  // namespace

bool OverlapsAnother(const Plan& plan, BufferId buffer, std::span<const BufferId> others) {
  const Buffer& ours = plan.buffers[buffer];
  return std::ranges::any_of(others, [&](BufferId other) {
    const Buffer& theirs = plan.buffers[other];
    return other != buffer && theirs.region == ours.region &&
           theirs.offset < ours.offset + ours.bytes && ours.offset < theirs.offset + theirs.bytes;
  });
}

const Summary* CandidateFinder::SummaryOf(KernelId kernel) const {
  const Graph& graph = request_.graph;
  if (kernel >= graph.summaries.NextId()) {
    const auto checked = std::ranges::find(graph.kernels, kernel, &Kernel::unchecked);
    kernel = KernelId{static_cast<uint32_t>(checked - graph.kernels.begin())};
  }
  return IsOpaque(graph, kernel) ? nullptr : &graph.summaries[kernel].back();
}

bool CandidateFinder::ListBuffers(Place place, Candidate& candidate) const {
  for (const Patch& patch : candidate.arguments.patches) {
    if (!IsAddress(patch)) continue;
    const BufferId buffer{patch.index};
    if (patch.at % kArgumentAlignment != 0 || plan_.PlaceOf(buffer) != place ||
        plan_.buffers[buffer].offset % kWidestUnit != 0 ||
        OverlapsAnother(plan_, buffer, candidate.buffers))
      return false;
    if (!std::ranges::contains(candidate.buffers, buffer)) candidate.buffers.push_back(buffer);
  }
  return true;
}

std::shared_ptr<const ThreadFootprints> CandidateFinder::FootprintsOf(const Summary& summary,
                                                                      const Candidate& candidate) {
  const Kernel& kernel = request_.graph.kernels[candidate.kernel];
  const auto& [grid, block] = std::pair(candidate.shape.grid, candidate.shape.block);
  Launch launch = {
      .last = {block.x - 1, block.y - 1, block.z - 1, grid.x - 1, grid.y - 1, grid.z - 1}};
  std::string_view bytes = candidate.arguments.bytes;
  if (kernel.HasChecks()) bytes.remove_suffix(WordsOfChecks(kernel.pointers) * kArgumentAlignment);
  std::string key =
      absl::StrCat(Number(candidate.kernel), " ", absl::StrJoin(launch.last, " "), " ", bytes);
  auto patches = candidate.arguments.patches;
  std::ranges::sort(patches, {}, &Patch::at);
  std::vector<Relocation> relocations;
  std::vector<uint32_t> arrays;
  for (const Patch& patch : patches) {
    if (patch.at >= bytes.size()) continue;
    const BufferId buffer{patch.index};
    const bool is_address = IsAddress(patch);
    relocations.push_back(
        {patch.at, is_address ? Relocation::Kind::kOperand : Relocation::Kind::kParameter});
    launch.sizes.push_back(is_address ? plan_.buffers[buffer].bytes : INT64_MAX);
    arrays.push_back(
        is_address ? std::ranges::find(candidate.buffers, buffer) - candidate.buffers.begin() : 0);
    absl::StrAppend(&key, " ", patch.at, " ", launch.sizes.back(), " ", arrays.back());
  }
  const auto [known, is_new] = known_.try_emplace(std::move(key));
  if (!is_new) return known->second;
  HeapBudget::Check();
  launch.arguments = {bytes, relocations};
  if (const auto* body = std::get_if<ForEachKernel>(&kernel.code)) {
    launch.rank = body->rank;
    launch.last = {};
    for (uint32_t d = 0; d < body->rank; ++d) {
      launch.first[d] = WordAt(candidate.arguments, 2 * d);
      launch.last[d] = launch.first[d] + WordAt(candidate.arguments, 2 * d + 1) - 1;
    }
  } else {
    ListConverted(std::get<GlobalKernel>(kernel.code), launch.converted);
  }
  if (std::optional<ThreadFootprints> found = FindThreadFootprints(summary, launch, arrays)) {
    found->arrays.resize(candidate.buffers.size());
    known->second = std::make_shared<ThreadFootprints>(*std::move(found));
  }
  return known->second;
}

std::expected<Candidate, const char*> CandidateFinder::OfLaunch(const Step& step) {
  const auto* launch = std::get_if<LaunchStep>(&step.action);
  if (launch == nullptr || launch->rows != 0 || launch->purpose != LaunchStep::Purpose::kTask ||
      launch->shape.grid.Volume() == 0)
    return std::unexpected(nullptr);
  if (step.place == Place::kHost || launch->late != LateId{} || launch->shape.cooperative ||
      launch->shape.cluster != Dim3{} || launch->arguments.bytes.size() > kMaxArgumentBytes) {
    return std::unexpected(
        "left $0 [launch|launches] alone that [runs|run] at the host, [is|are] cooperative, or "
        "[has|have] "
        "clusters, very many arguments or values known only at run time");
  }
  const Kernel& kernel = request_.graph.kernels[launch->kernel];
  const Summary* summary =
      request_.facts[launch->kernel].variable_group == 0 ? SummaryOf(launch->kernel) : nullptr;
  Candidate candidate = {.kind = std::holds_alternative<GlobalKernel>(kernel.code)
                                     ? Candidate::Kind::kKernel
                                     : Candidate::Kind::kBody,
                         .kernel = launch->kernel,
                         .shape = launch->shape,
                         .has_checks = kernel.HasChecks(),
                         .arguments = launch->arguments};
  if (const char* obstacle = ObstacleInCode(kernel, summary, candidate))
    return std::unexpected(obstacle);
  if (candidate.kind == Candidate::Kind::kBody) candidate.shape = {};
  candidate.threads = summary->threads;
  candidate.threads.are_independent &= candidate.shape.shared_bytes == 0;
  if (ListBuffers(step.place, candidate)) candidate.footprints = FootprintsOf(*summary, candidate);
  if (candidate.footprints == nullptr)
    return std::unexpected("left $0 [launch|launches] alone whose pointers can't be followed");
  for (size_t at = 0; at < candidate.buffers.size(); ++at) {
    const auto step_bytes = static_cast<uint64_t>(candidate.footprints->arrays[at].steps[0]);
    if (std::has_single_bit(step_bytes) && step_bytes <= kWidestUnit)
      element_bytes_.try_emplace(candidate.buffers[at], step_bytes);
  }
  return candidate;
}

std::optional<Candidate> CandidateFinder::OfMove(const Step& step) const {
  const auto* copy = std::get_if<CopyStep>(&step.action);
  const auto* fill = std::get_if<FillStep>(&step.action);
  if ((copy == nullptr && fill == nullptr) || step.place == Place::kHost) return std::nullopt;
  const Rows& rows = copy != nullptr ? copy->rows : fill->rows;
  std::vector<Address> addresses = {copy != nullptr ? copy->to : fill->to};
  if (copy != nullptr) addresses.push_back(copy->from);
  Candidate candidate = {.kind = copy != nullptr ? Candidate::Kind::kCopy : Candidate::Kind::kFill,
                         .unit_bytes = kWidestUnit,
                         .threads = {.are_independent = true,
                                     .end_together = true,
                                     .only_use_operands = true,
                                     .instructions = 6}};
  uint64_t alignments = rows.width;
  for (const Address& address : addresses) {
    AppendAddress(candidate.arguments, address.buffer, &address == addresses.data(),
                  address.offset);
    alignments |= address.offset;
    if (const auto seen = element_bytes_.find(address.buffer); seen != element_bytes_.end())
      candidate.unit_bytes = std::min(candidate.unit_bytes, seen->second);
  }
  const uint32_t unit = candidate.unit_bytes =
      1U << std::countr_zero(alignments | candidate.unit_bytes);
  if (fill != nullptr) {
    const std::string_view value = fill->value.bytes;
    if (!fill->value.patches.empty() || value.empty() || unit % value.size() != 0)
      return std::nullopt;
    for (size_t filled = 0; filled < kWidestUnit; filled += value.size())
      candidate.arguments.bytes += value;
  }
  const auto count = static_cast<int64_t>(rows.width / unit);
  if (rows.Count() != 1 || count == 0 || count > kMaxExtent ||
      !ListBuffers(step.place, candidate) || candidate.buffers.size() != addresses.size())
    return std::nullopt;
  const ThreadBox box = {{}, {count - 1, 0, 0}};
  ThreadFootprints footprints = {.all = box, .active = box, .inner = box};
  for (const Address& address : addresses) {
    const bool stores = &address == addresses.data();
    const auto offset = static_cast<int64_t>(address.offset);
    footprints.arrays.push_back(
        {.loads = !stores,
         .stores = stores,
         .is_overwritten = stores && rows.width == plan_.buffers[address.buffer].bytes,
         .is_stored_by_inner = stores,
         .steps = {unit, 0, 0},
         .by_thread = {{{unit, 0, 0}, box, offset, offset + unit, stores}},
         .offsets = {{{offset, unit, stores}}}});
  }
  candidate.footprints = std::make_shared<ThreadFootprints>(std::move(footprints));
  return candidate;
}

}  // namespace weft
