#include "core/plan/steps.h"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

namespace weft {
namespace {

template <typename T>
void AppendBytes(ArgumentBytes& bytes, const T& value) {
  const auto raw = std::bit_cast<std::array<char, sizeof(T)>>(value);
  bytes += std::string_view(raw);
}

}  // namespace

const Arguments* ArgumentsOf(const Step& step) {
  if (const auto* launch = std::get_if<LaunchStep>(&step.action)) return &launch->arguments;
  if (const auto* capture = std::get_if<CaptureStep>(&step.action)) return &capture->arguments;
  const auto* fill = std::get_if<FillStep>(&step.action);
  return fill != nullptr ? &fill->value : nullptr;
}

bool NeedsTheCpu(const Step& step) {
  if (step.place != Place::kHost || std::holds_alternative<JoinStep>(step.action)) return false;
  const auto* copy = std::get_if<CopyStep>(&step.action);
  return copy == nullptr || copy->rows.Count() > 1;
}

LateId LateValuesOf(const Step& step) {
  if (const auto* launch = std::get_if<LaunchStep>(&step.action)) return launch->late;
  const auto* call = std::get_if<CallStep>(&step.action);
  return call != nullptr ? call->late : LateId{};
}

void SetLateValue(const LateValue& where, int64_t value, Step& step) {
  using enum LateValue::Field;
  if (auto* launch = std::get_if<LaunchStep>(&step.action)) {
    Dim3& grid = launch->shape.grid;
    if (where.field == kGrid) *std::array{&grid.x, &grid.y, &grid.z}[where.dimension] = value;
    if (where.field == kWord)
      std::memcpy(&launch->arguments.bytes[where.index], &value, sizeof value);
    return;
  }
  auto& call = std::get<CallStep>(step.action);
  if (where.field == kExtent)
    *std::array{&call.spec.m, &call.spec.n, &call.spec.k}[where.dimension] = value;
  if (where.field == kOffset) call.operands[where.index].offset = value;
  if (where.field == kShape) call.operands[where.index].shape[where.dimension] = value;
  if (where.field == kStride) call.operands[where.index].strides[where.dimension] = value;
}

// A library picks its kernels by the sizes, so a graph that had the call would be built anew.
bool RunsAlone(const Step& step) {
  const auto* call = std::get_if<CallStep>(&step.action);
  return call != nullptr && step.place != Place::kHost &&
         (call->spec.waits || (call->late != LateId{} && !call->spec.IsMove()));
}

void Guard(Step& step, Address word) {
  if (auto* copy = std::get_if<CopyStep>(&step.action)) {
    copy->guard = GuardWord::At(word);
    step.action = MovesStep{.copies = {*copy}};
  } else if (auto* fill = std::get_if<FillStep>(&step.action)) {
    fill->guard = GuardWord::At(word);
    step.action = MovesStep{.fills = {*fill}};
  } else if (auto* launch = std::get_if<LaunchStep>(&step.action)) {
    AppendAddress(launch->arguments, word.buffer, /*write=*/false, word.offset);
    if (launch->rows == 0)
      AppendRow(*launch, launch->shape.grid, std::exchange(launch->arguments, {}));
    launch->is_guarded = true;
  }
}

uint32_t PartsOf(const Step& step) {
  const auto* launch = std::get_if<LaunchStep>(&step.action);
  return launch == nullptr ? 1 : std::max<uint32_t>(launch->stages, 1);
}

Step WholeCopy(const Plan& plan, CopyStep::Purpose purpose, BufferId from, BufferId to) {
  const Place target = plan.PlaceOf(to);
  return {
      CopyStep{.purpose = purpose, .from = {from}, .to = {to}, .rows = {plan.buffers[to].bytes}},
      target == Place::kHost ? plan.PlaceOf(from) : target};
}

Step WholeFill(const Plan& plan, BufferId buffer, Arguments value) {
  return {FillStep{.to = {buffer}, .rows = {plan.buffers[buffer].bytes}, .value = std::move(value)},
          plan.PlaceOf(buffer)};
}

LaunchStep ElementKernel(KernelId kernel, Address to, std::optional<BufferId> from,
                         uint64_t count) {
  const auto blocks =
      static_cast<uint32_t>((count + kGeneratedBlockThreads - 1) / kGeneratedBlockThreads);
  LaunchStep launch{.kernel = kernel,
                    .shape = {.grid = {blocks}, .block = {kGeneratedBlockThreads}}};
  AppendAddress(launch.arguments, to.buffer, /*write=*/true, to.offset);
  if (from) AppendAddress(launch.arguments, *from, /*write=*/false);
  AppendWord(launch.arguments, count);
  return launch;
}

void AppendWord(Arguments& arguments, uint64_t word) { AppendBytes(arguments.bytes, word); }

void AppendAddress(Arguments& arguments, BufferId buffer, bool write, uint64_t offset) {
  arguments.patches.push_back(
      {.at = static_cast<uint32_t>(arguments.bytes.size()),
       .kind = write ? Patch::Kind::kWriteAddress : Patch::Kind::kReadAddress,
       .index = Number(buffer)});
  AppendWord(arguments, offset);
}

Arguments ParameterValue(ParameterId parameter, uint32_t bytes) {
  return {std::string(bytes, '\0'),
          {{0, Patch::Kind::kParameter, static_cast<uint16_t>(bytes), Number(parameter)}}};
}

void AppendRow(LaunchStep& launch, Dim3 grid, const Arguments& arguments) {
  const auto blocks = static_cast<uint32_t>(grid.Volume());
  AppendBytes(launch.arguments.bytes, RowHeader{grid, blocks});
  for (Patch patch : arguments.patches) {
    patch.at += launch.arguments.bytes.size();
    launch.arguments.patches.push_back(patch);
  }
  launch.arguments.bytes += arguments.bytes;
  launch.shape.grid = {launch.rows + 1,
                       launch.rows == 0 ? blocks : std::max(launch.shape.grid.y, blocks)};
  ++launch.rows;
}

uint64_t CountLaunches(const Plan& plan) {
  uint64_t count = 0;
  for (const Block& block : plan.blocks) {
    count += std::ranges::count_if(block.steps, [](const Step& step) {
      const auto* launch = std::get_if<LaunchStep>(&step.action);
      return (launch != nullptr && launch->purpose == LaunchStep::Purpose::kTask) ||
             HoldsAny<CallStep, CaptureStep>(step.action);
    });
  }
  return count;
}

bool HasChecks(const Step& step) {
  const auto* launch = std::get_if<LaunchStep>(&step.action);
  return launch != nullptr &&
         std::ranges::contains(launch->arguments.patches, Patch::Kind::kFailedCheck, &Patch::kind);
}

}  // namespace weft
