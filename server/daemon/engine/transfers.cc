#include "server/daemon/engine/transfers.h"

#include <algorithm>
#include <utility>

#include "core/plan/steps.h"

namespace weft {
namespace {

const SharedBytes* SharedAt(const std::vector<SharedBytes>& list, size_t index) {
  return index < list.size() && list[index].memory ? &list[index] : nullptr;
}

const SharedBytes* SharedOf(const JobRequest& request, const PlanSet::Transfer& transfer) {
  return SharedAt(transfer.output ? request.shared_outputs : request.shared_inputs, transfer.index);
}

char* DataOf(const SharedBytes& bytes) { return bytes.memory->data() + bytes.offset; }

// A plan may write an output before it has read every input.
bool OverlapsAnOutput(const PlanSet& plan_set, const JobRequest& request, const SharedBytes& input,
                      uint64_t bytes) {
  return std::ranges::any_of(plan_set.transfers, [&](const PlanSet::Transfer& other) {
    const SharedBytes* output = other.output ? SharedOf(request, other) : nullptr;
    return output != nullptr && output->memory == input.memory &&
           output->offset < input.offset + bytes &&
           input.offset < output->offset + other.layout->bytes();
  });
}

HostArray ArrayIn(const PlanSet& plan_set, const PlanSet::Transfer& transfer,
                  const std::shared_ptr<Allocation>& memory) {
  std::vector<std::shared_ptr<Allocation>> pieces(transfer.layout->PieceCount(), memory);
  const uint64_t* offsets = &plan_set.transfer_offsets[transfer.first_piece];
  for (size_t piece = 1; piece < pieces.size(); ++piece)
    pieces[piece] = std::make_shared<Allocation>(memory, offsets[piece] - offsets[0]);
  return {*transfer.layout, std::move(pieces)};
}

}  // namespace

bool IsDirect(const Layout& layout, const SharedBytes& bytes) {
  return layout.PieceCount() == 1 && bytes.offset % kBufferAlignment == 0;
}

std::vector<RegionId> SplitTransfers(const PlanSet& plan_set, PlannedJob& planned) {
  if (!planned.transfer) return {};
  Plan& plan = planned.plan;
  std::vector<RegionId> regions;
  std::vector<uint64_t> starts;
  for (const PlanSet::Transfer& transfer : plan_set.transfers) {
    regions.push_back(regions.empty() ? *planned.transfer : plan.regions.Add({}));
    plan.regions[regions.back()] = {Place::kHost, transfer.bytes};
    starts.push_back(plan_set.transfer_offsets[transfer.first_piece]);
  }
  for (Buffer& buffer : plan.buffers) {
    if (buffer.region != *planned.transfer) continue;
    const size_t index = std::ranges::upper_bound(starts, buffer.offset) - starts.begin() - 1;
    buffer.region = regions[index];
    buffer.offset -= starts[index];
  }
  return regions;
}

PlannedJob PlanTransfer(const PlanSet& plan_set, Place device) {
  const bool upload = !plan_set.transfers.front().output;
  const uint64_t bytes = plan_set.transfers.front().bytes;
  PlannedJob job{.phases = {{}}};
  Plan& plan = job.plan;
  job.transfer = plan.regions.Add({Place::kHost, bytes});
  const RegionId instance = plan.regions.Add({device, bytes});
  job.instances = {{PieceId{0}, device, instance, /*valid_at_entry=*/!upload}};
  if (upload) job.phases = {{{PieceId{0}, /*written=*/true, PlaceSet(device), /*modified=*/true}}};

  BufferId from = plan.buffers.Add({*job.transfer, 0, bytes, "shared"});
  BufferId to = plan.buffers.Add({instance, 0, bytes, "instance"});
  if (!upload) std::swap(from, to);
  Block block;
  block.steps.Add(WholeCopy(plan, CopyStep::Purpose::kCoherence, from, to));
  plan.program = {instruction::Run{plan.blocks.Add(std::move(block))}, instruction::Commit{}};
  plan.segments = {{0, 1}};
  return job;
}

absl::Status PlaceTransfers(InFlightJob& sent, Memory& memory,
                            std::optional<Shortfall>& shortfall) {
  const PlanSet& plan_set = *sent.plan->plan_set;
  const JobRequest& request = sent.job->request;
  sent.transfers.clear();
  sent.transfer_bytes = 0;
  for (const PlanSet::Transfer& transfer : plan_set.transfers) {
    std::shared_ptr<Allocation>& place = sent.transfers.emplace_back();
    const SharedBytes* shared = SharedOf(request, transfer);
    if (shared != nullptr && IsDirect(*transfer.layout, *shared) &&
        (transfer.output || !OverlapsAnOutput(plan_set, request, *shared, transfer.bytes))) {
      place = std::make_shared<Allocation>(shared->memory, shared->offset);
      continue;
    }
    // A job that has run had this memory before it was suspended.
    const auto terms = sent.job->has_run() ? Memory::Terms::kOverdraft : Memory::Terms::kPlain;
    WEFT_ASSIGN_OR_RETURN(place, memory.Allocate(Place::kHost, transfer.bytes, terms, &shortfall));
    sent.transfer_bytes += transfer.bytes;
    if (transfer.output) continue;
    const std::string_view bytes = shared != nullptr
                                       ? std::string_view(DataOf(*shared), transfer.layout->bytes())
                                       : request.inputs[transfer.index];
    if (transfer.layout->PieceCount() == 1) {
      std::ranges::copy(bytes, place->data());
    } else {
      ArrayIn(plan_set, transfer, place).Write(0, bytes);
    }
  }
  return absl::OkStatus();
}

std::vector<HostArray> TakeOutputs(const InFlightJob& sent) {
  const PlanSet& plan_set = *sent.plan->plan_set;
  std::vector<HostArray> outputs(plan_set.shape.outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Layout& layout = plan_set.program->graph.variables[plan_set.shape.outputs[index]].layout;
    if (layout.bytes() == 0)
      outputs[index] = {layout, std::vector<std::shared_ptr<Allocation>>(layout.PieceCount())};
  }
  auto memory = sent.transfers.begin();
  for (const PlanSet::Transfer& transfer : plan_set.transfers) {
    const std::shared_ptr<Allocation>& place = *memory++;
    if (!transfer.output) continue;
    const SharedBytes* shared = SharedOf(sent.job->request, transfer);
    if (shared == nullptr) {
      outputs[transfer.index] = ArrayIn(plan_set, transfer, place);
      continue;
    }
    if (place->data() != DataOf(*shared))
      ArrayIn(plan_set, transfer, place).Read(0, {DataOf(*shared), transfer.layout->bytes()});
    outputs[transfer.index] = {*transfer.layout, {}};
  }
  return outputs;
}

}  // namespace weft
