#include <filesystem>

#include "absl/strings/str_cat.h"
#include "server/worker/testing/rig.h"

namespace weft::test {
namespace {

constexpr size_t kWords = 4;

void Append(std::vector<Word> words, Arguments& arguments) {
  words.resize(kWords);
  for (Word& word : words) {
    if (word.patch) {
      word.patch->at = arguments.bytes.size();
      arguments.patches.push_back(*word.patch);
    }
    arguments.bytes += {reinterpret_cast<const char*>(&word.value), sizeof word.value};
  }
}

TargetCode CodeIn(const std::string& file, const std::string& name, const std::string& variable) {
  const std::string path = std::filesystem::absolute("server/worker/testing/" + file);
  return {{path, name}, {path, name + "Rows"}, {variable}};
}

}  // namespace

BufferId Sketch::Buffer(const Instance& instance) {
  const RegionId region = plan.regions.Add({instance.place, instance.bytes});
  regions.push_back({region, instance.address});
  return plan.buffers.Add({region, 0, instance.bytes});
}

KernelId Sketch::KernelNamed(const std::string& name) {
  return code.Add({.name = name,
                   .cpu = CodeIn("kernels.so", name, "variable_pointer"),
                   .cuda = CodeIn("kernels.ptx", name, "variable"),
                   .parameter_bytes = std::vector<uint32_t>(kWords, 8)});
}

Step Sketch::Launch(const std::string& kernel, std::vector<Word> words, Place place) {
  LaunchStep launch = {.kernel = KernelNamed(kernel)};
  Append(std::move(words), launch.arguments);
  const LabelId task = plan.labels.Add({absl::StrCat("task \"", kernel, "\""), {{"job.yaml", 7}}});
  return {launch, place, {}, {task}};
}

Step Sketch::LaunchRows(const std::string& kernel, const std::vector<std::vector<Word>>& rows) {
  LaunchStep launch = {.kernel = KernelNamed(kernel), .rows = static_cast<uint32_t>(rows.size())};
  launch.shape.grid.x = launch.rows;
  for (const std::vector<Word>& row : rows) {
    const RowHeader header = {.blocks = 1};
    launch.arguments.bytes += {reinterpret_cast<const char*>(&header), sizeof header};
    Append(row, launch.arguments);
  }
  return {launch, Device(0)};
}

Step Sketch::Copy(BufferId from, BufferId to) const {
  return {CopyStep{.from = {from}, .to = {to}, .rows = {plan.buffers[from].bytes}},
          std::max(plan.PlaceOf(from), plan.PlaceOf(to))};
}

Block& Sketch::Run(std::vector<Step> steps) {
  Add(instruction::Run{plan.blocks.NextId()});
  plan.segments.push_back({Here() - 1, Here()});
  Block& block = plan.blocks.emplace_back();
  for (Step& step : steps) {
    const uint32_t earlier = block.steps.size();
    if (earlier > 0 && step.after.empty()) step.after = {StepId{earlier - 1}};
    block.steps.push_back(std::move(step));
  }
  return block;
}

void Sketch::Repeat(LoopCount count, Body body) {
  const uint32_t counter = depth_++;
  Add(instruction::ResetCounter{counter});
  const uint32_t top = Here();
  Add({});
  body();
  Add(instruction::NextPass{counter, top});
  plan.program[top] = instruction::JumpIfCounted{counter, count, Here()};
  --depth_;
}

void Sketch::While(BufferId flag, int64_t limit, const std::string& problem, Body body) {
  uint32_t test = 0;
  Repeat(limit, [&] {
    test = Here();
    Add({});
    body();
  });
  Add(instruction::Fail{Problem(problem)});
  plan.program[test] = instruction::JumpIfClear{flag, UINT64_MAX, Here()};
}

void Sketch::If(BufferId flag, Body then, Body otherwise) {
  const uint32_t test = Here();
  Add({});
  then();
  const uint32_t skip = Here();
  Add({});
  plan.program[test] = instruction::JumpIfClear{flag, UINT64_MAX, Here()};
  otherwise();
  plan.program[skip] = instruction::Jump{Here()};
}

void Sketch::DrivenBy(std::optional<Place> driver, Body body) {
  const uint32_t begin = Here();
  const size_t segments = plan.segments.size();
  body();
  if (!driver) return;
  plan.segments.resize(segments);
  plan.segments.push_back({begin, Here(), driver});
}

}  // namespace weft::test
