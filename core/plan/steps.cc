#include "core/plan/steps.h"

#include <array>
#include <bit>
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

uint32_t PartsOf(const Step& step) {
  const auto* launch = std::get_if<LaunchStep>(&step.action);
  return launch == nullptr ? 1 : std::max(launch->stages, 1U);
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

void AppendWord(Arguments& arguments, uint64_t word) { AppendBytes(arguments.bytes, word); }

void AppendAddress(Arguments& arguments, BufferId buffer, bool write) {
  arguments.patches.push_back(
      {.at = static_cast<uint32_t>(arguments.bytes.size()),
       .kind = write ? Patch::Kind::kWriteAddress : Patch::Kind::kReadAddress,
       .index = Number(buffer)});
  AppendWord(arguments, 0);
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
