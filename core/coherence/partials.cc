#include "core/coherence/partials.h"

#include <algorithm>
#include <utility>

#include "core/memory/range_allocator.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

constexpr uint64_t kMaxPartialsOfOnePiece = 1024;
constexpr uint64_t kMaxPendingBytes = 32 << 20;
constexpr uint64_t kMaxFoldBlocks = 4096;

uint64_t BlocksFor(uint64_t count) {
  return RoundUp(count, kGeneratedBlockThreads) / kGeneratedBlockThreads;
}

}  // namespace

Partials::Partials(const Graph& graph, const PieceTable& pieces, PlanBuilder& builder,
                   Instances& instances)
    : graph_(graph), pieces_(pieces), builder_(builder), instances_(instances) {}

absl::Status Partials::Open(const PieceUse& use, Place place) {
  if (use.reset) {
    Drop(use.piece);
    instances_.LoseValue(use.piece, Instances::Value::kNone);
  }
  if (const auto earlier = pending_.find(use.piece);
      earlier != pending_.end() && earlier->second.reduction != use.reduction) {
    WEFT_RETURN_IF_ERROR(Fold(use.piece, earlier->second.place));
  }
  const Instances::Value value = instances_.ValueOf(use.piece);
  if (value != Instances::Value::kSome && value != Instances::Value::kNone) {
    return instances_.NoValue(use.piece, "reduces into");
  }
  Pending& pending = pending_[use.piece];
  pending.reduction = use.reduction;
  pending.place = place;
  return absl::OkStatus();
}

void Partials::Initialise(PieceId piece, BufferId partial) {
  InitialiseFor(graph_.reductions[pending_.at(piece).reduction], partial,
                TargetIn(partial, piece).count);
}

void Partials::InitialiseFor(const Reduction& reduction, BufferId partial, uint64_t count) {
  AddFold(reduction, {{partial}, count},
          reduction.has_wide_partials ? FoldKernel::kInitialiseWidePartial : 0, {});
}

void Partials::FoldInto(const Reduction& reduction, Address target, uint64_t count,
                        uint64_t element_bytes, bool keep, const std::vector<BufferId>& partials,
                        std::span<const Part> parts) {
  AddFold(reduction, {target, count, element_bytes, parts}, keep ? 1 : 0, partials);
}

absl::Status Partials::Add(PieceId piece, BufferId partial) {
  Pending& pending = pending_.at(piece);
  const uint64_t bytes = builder_.plan().buffers[partial].bytes;
  pending.partials.push_back(partial);
  pending.bytes += bytes;
  pending_bytes_ += bytes;
  // A staged job has no memory to spare, and partials can't be evicted.
  if (instances_.staged() || pending.partials.size() >= kMaxPartialsOfOnePiece ||
      pending_bytes_ > kMaxPendingBytes) {
    return Fold(piece, pending.place);
  }
  return absl::OkStatus();
}

absl::Status Partials::Fold(PieceId piece, Place place) {
  auto entry = pending_.extract(piece);
  if (!entry) return absl::OkStatus();
  Pending& pending = entry.mapped();
  pending_bytes_ -= pending.bytes;
  // A staged job brings values to the host even if none of its code can run there.
  if (instances_.staged() && place == Place::kHost) place = pending.place;
  const Instances::Want want{piece, instances_.ValueOf(piece) == Instances::Value::kSome};
  if (want.value && pending.partials.empty()) return absl::OkStatus();

  const Plan& plan = builder_.plan();
  for (BufferId& partial : pending.partials) {
    if (plan.PlaceOf(partial) == place) continue;
    const Instances::Temporary copy{plan.buffers[partial].bytes, plan.buffers[partial].name};
    WEFT_ASSIGN_OR_RETURN(const auto copies, instances_.Acquire(place, {}, {&copy, 1}));
    builder_.AddSupport(WholeCopy(plan, CopyStep::Purpose::kCoherence, partial, copies[0]));
    instances_.Release(std::exchange(partial, copies[0]));
  }
  WEFT_RETURN_IF_ERROR(instances_.Acquire(place, {&want, 1}).status());
  AddFold(graph_.reductions[pending.reduction], TargetIn(instances_.BufferAt(piece, place), piece),
          want.value ? 1 : 0, pending.partials);
  instances_.Wrote(piece, place);
  for (const BufferId partial : pending.partials) instances_.Release(partial);
  return absl::OkStatus();
}

void Partials::Drop(PieceId piece) {
  auto entry = pending_.extract(piece);
  if (!entry) return;
  pending_bytes_ -= entry.mapped().bytes;
  for (const BufferId partial : entry.mapped().partials) instances_.Release(partial);
}

absl::Status Partials::FoldAll() {
  while (!pending_.empty()) {
    WEFT_RETURN_IF_ERROR(Fold(pending_.begin()->first, pending_.begin()->second.place));
  }
  return absl::OkStatus();
}

PlaceSet Partials::PlacesOf(PieceId piece) const {
  PlaceSet places;
  if (const auto pending = pending_.find(piece); pending != pending_.end()) {
    for (const BufferId partial : pending->second.partials)
      places.Add(builder_.plan().PlaceOf(partial));
  }
  return places;
}

Partials::Target Partials::TargetIn(BufferId buffer, PieceId piece) const {
  const uint64_t element = graph_.variables[pieces_[piece].ref.variable].layout.type.bytes();
  return {{buffer}, pieces_[piece].bytes / element, element};
}

void Partials::AddFold(const Reduction& reduction, const Target& target, uint64_t keep,
                       const std::vector<BufferId>& partials) {
  const Plan& plan = builder_.plan();
  const uint64_t count = target.count;
  if (!reduction.fold) {
    if (keep == 0) AddOperatorKernel(reduction.init, target, std::nullopt);
    for (const BufferId partial : partials) AddOperatorKernel(reduction.combine, target, partial);
    return;
  }
  Arguments arguments;
  AppendAddress(arguments, target.address.buffer, /*write=*/true, target.address.offset);
  AppendWord(arguments, count);
  AppendWord(arguments, keep);
  AppendWord(arguments, partials.size());
  for (const BufferId partial : partials) {
    AppendAddress(arguments, partial, /*write=*/false);
    AppendWord(arguments,
               plan.buffers[partial].bytes / reduction.PartialBytes(count * target.element_bytes));
  }
  LaunchStep launch{
      .kernel = *reduction.fold,
      .purpose = partials.empty() ? LaunchStep::Purpose::kInitialise : LaunchStep::Purpose::kFold,
      .shape = {.block = {kGeneratedBlockThreads}}};
  AppendRow(launch, {static_cast<uint32_t>(std::min(BlocksFor(count), kMaxFoldBlocks))}, arguments);
  builder_.AddSupport({std::move(launch), plan.PlaceOf(target.address.buffer)}, target.parts);
}

void Partials::AddOperatorKernel(KernelId kernel, const Target& target,
                                 std::optional<BufferId> partial) {
  LaunchStep launch = ElementKernel(kernel, target.address, partial, target.count);
  launch.purpose = partial ? LaunchStep::Purpose::kFold : LaunchStep::Purpose::kInitialise;
  builder_.AddSupport({std::move(launch), builder_.plan().PlaceOf(target.address.buffer)},
                      target.parts);
}

}  // namespace weft
