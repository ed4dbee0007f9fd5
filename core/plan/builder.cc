#include "core/plan/builder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/memory/heap_budget.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

// Each use of a part is compared with up to this many earlier ones.
constexpr size_t kMaxParts = 4096;
// Beyond this many steps, a join is cheaper than edges from them all to each of many later steps.
constexpr size_t kMaxFanIn = 8;

bool HasPart(std::span<const Part> parts, BufferId buffer) {
  return std::ranges::contains(parts, buffer, &Part::buffer);
}

}  // namespace

PlanBuilder::PlanBuilder(const Graph& graph, bool serial) : graph_(graph), serial_(serial) {
  // Reserve generously: growing would briefly hold the steps twice, and untouched pages cost
  // nothing.
  block_.steps.reserve(2 * graph.tasks.size());
  for (const Task& task : graph.tasks) {
    for (const TaskId earlier : task.after) awaited_tasks_.try_emplace(earlier);
  }
}

void PlanBuilder::AppendConflicts(const Users& users, bool write, auto& after) {
  if (write && !users.readers.empty()) {
    for (const StepId reader : users.readers) after.push_back(reader);
  } else if (users.writer) {
    after.push_back(*users.writer);
  }
}

BufferId PlanBuilder::AddBuffer(Buffer buffer) {
  HeapBudget::Check();
  buffer_users_.emplace_back();
  return plan_.buffers.Add(std::move(buffer));
}

void PlanBuilder::Inherit(BufferId fresh, BufferId former) {
  StepIds& users = Current(buffer_users_[fresh]).readers;
  AppendConflicts(Current(buffer_users_[former]), /*write=*/true, users);
  if (const auto parts = part_users_.find(former); parts != part_users_.end())
    parts->second.AppendConflicts(/*write=*/true, users);
  SortUnique(users);
}

void PlanBuilder::BeginTask(TaskId task, std::span<const Lock> locks) {
  sharers_.clear();
  sharers_labels_.clear();
  locks_.clear();
  prerequisites_.clear();
  work_.clear();
  ContinueTask(task, locks);
}

void PlanBuilder::ContinueTask(TaskId task, std::span<const Lock> locks) {
  task_ = task;
  sharers_.push_back(task);
  // Labels are numbered as their tasks come, which is the order in which a step lists them.
  sharers_labels_.push_back(TaskLabel(task));
  locks_.insert(locks_.end(), locks.begin(), locks.end());
  for (const TaskId earlier : graph_.tasks[task].after) {
    AppendConflicts(Current(awaited_tasks_[earlier]), /*write=*/false, prerequisites_);
  }
  for (const Lock& lock : locks)
    AppendConflicts(Current(lock_users_[lock.key]), lock.exclusive, prerequisites_);
}

void PlanBuilder::EndTask() {
  if (awaited_tasks_.empty() && locks_.empty()) return;
  std::erase_if(sharers_, [&](TaskId task) { return !awaited_tasks_.contains(task); });
  if (sharers_.empty() && locks_.empty()) return;
  // A task with no work still passes on the order of what it waited for.
  const std::vector<StepId>& ends = work_.empty() ? prerequisites_ : work_;
  if (ends.empty()) return;
  const StepId last =
      ends.size() == 1 ? ends[0] : Add({JoinStep{}, block_.steps[ends[0]].place}, ends);
  for (const TaskId task : sharers_) Current(awaited_tasks_[task]).writer = last;
  for (const Lock& lock : locks_) Record(Current(lock_users_[lock.key]), lock.exclusive, last);
}

void PlanBuilder::AddWork(Step&& step, std::span<const Part> parts) {
  work_.push_back(Add(std::move(step), prerequisites_, parts));
  if (sharers_labels_.size() > 1) SortUnique(block_.steps.back().tasks = sharers_labels_);
}

void PlanBuilder::AfterWorkSoFar() {
  if (work_.empty()) return;
  prerequisites_.swap(work_);
  work_.clear();
}

StepId PlanBuilder::AddSupport(Step&& step, std::span<const Part> parts) {
  return Add(std::move(step), {}, parts);
}

// Where a step would wait for a crowd of a buffer's users, a join becomes the buffer's writer.
void PlanBuilder::JoinCrowds(const Step& step, std::span<const Part> parts) {
  ForEachBuffer(step, [&](BufferId buffer, bool write) {
    const auto found = part_users_.find(buffer);
    const size_t listed = found == part_users_.end() ? 0 : found->second.size();
    Users& users = Current(buffer_users_[buffer]);
    std::vector<StepId> crowd;
    if (!HasPart(parts, buffer) && !write && listed > kMaxFanIn)
      found->second.AppendConflicts(/*write=*/false, crowd);
    if (crowd.size() <= kMaxFanIn &&
        !(HasPart(parts, buffer) &&
          (listed >= kMaxParts || (write && users.readers.size() > kMaxFanIn))))
      return;
    AppendConflicts(users, /*write=*/true, crowd);
    if (listed > 0) found->second.AppendConflicts(/*write=*/true, crowd);
    part_users_.erase(buffer);
    Record(users, /*write=*/true, Add({JoinStep{}, step.place}, crowd));
  });
}

void PlanBuilder::AddEdgesOfParts(const Step& step, std::span<const Part> parts) {
  ForEachBuffer(step, [&](BufferId buffer, bool write) {
    const auto found = part_users_.find(buffer);
    if (found != part_users_.end() && !HasPart(parts, buffer))
      found->second.AppendConflicts(write, edges_);
  });
  for (const Part& part : parts) part_users_[part.buffer].AppendConflicts(part, edges_);
}

StepId PlanBuilder::Add(Step&& step, std::span<const StepId> after, std::span<const Part> parts) {
  if (guard_) Guard(step, *guard_);
  const bool minds_parts = !parts.empty() || !part_users_.empty();
  if (minds_parts) JoinCrowds(step, parts);
  // The passes, and the message to the worker, take about as much again as the steps.
  HeapBudget::Check(++step_count_ * sizeof(Step));
  const StepId id = block_.steps.NextId();
  Step& added = block_.steps.emplace_back(std::move(step));
  if (task_) added.tasks = {sharers_labels_.back()};
  edges_.assign(after.begin(), after.end());
  ForEachBuffer(added, [&](BufferId buffer, bool write) {
    AppendConflicts(Current(buffer_users_[buffer]), write, edges_);
  });
  if (minds_parts) AddEdgesOfParts(added, parts);
  SortUnique(edges_);
  if (serial_ && Number(id) > 0) edges_ = {StepId{Number(id) - 1}};
  added.after.assign(edges_.begin(), edges_.end());
  if (const auto* copy = std::get_if<CopyStep>(&added.action);
      copy != nullptr && copy->purpose == CopyStep::Purpose::kCoherence &&
      plan_.PlaceOf(copy->from.buffer) != plan_.PlaceOf(copy->to.buffer)) {
    block_.bytes_copied += copy->rows.width;
  }
  ForEachBuffer(added, [&](BufferId buffer, bool write) {
    if (minds_parts && HasPart(parts, buffer)) return;
    Record(buffer_users_[buffer], write, id);
    if (minds_parts && write) part_users_.erase(buffer);
  });
  for (const Part& part : parts) part_users_[part.buffer].Record(part, id);
  return id;
}

LabelId PlanBuilder::AddProblem(std::string_view text, std::string_view advice, std::string data) {
  const TaskId task = task_.value_or(TaskId{});
  ErrorDetails details = graph_.DetailsAt(task);
  details.data = std::move(data);
  return plan_.labels.Add(
      {absl::StrCat(graph_.TaskLabel(task), " ", text, "\n  ", advice), std::move(details)});
}

uint32_t PlanBuilder::Next() {
  if (!block_.steps.empty()) {
    if (block_.steps.size() < block_.steps.capacity() / 4) block_.steps.shrink_to_fit();
    plan_.program.emplace_back(instruction::Run{plan_.blocks.Add(std::exchange(block_, {}))});
    ++block_number_;
    part_users_.clear();
    prerequisites_.clear();
    work_.clear();
  }
  return plan_.program.size();
}

uint32_t PlanBuilder::Append(Instruction instruction) {
  const uint32_t position = Next();
  plan_.program.push_back(std::move(instruction));
  return position;
}

PlanBuilder::Users& PlanBuilder::Current(Users& users) const {
  if (users.block != block_number_) users = {.block = block_number_};
  return users;
}

void PlanBuilder::Record(Users& users, bool write, StepId step) const {
  if (write) {
    users.writer = step;
    users.readers.resize(0);  // Unlike clear, it keeps the memory.
    return;
  }
  // A reader that waits for the one before it stands for both, so a chain keeps the list short.
  while (!users.readers.empty() &&
         (users.readers.back() == step ||
          std::ranges::binary_search(block_.steps[step].after, users.readers.back()))) {
    users.readers.pop_back();
  }
  users.readers.push_back(step);
}

LabelId PlanBuilder::TaskLabel(TaskId id) {
  const Task& task = graph_.tasks[id];
  const LabelKey key = {task.name, task.file, task.line, task.work.index()};
  if (last_label_ && last_label_->first == key) return last_label_->second;
  const auto [entry, fresh] = labels_.try_emplace(key, plan_.labels.NextId());
  if (fresh) plan_.labels.push_back({graph_.TaskLabel(id), graph_.DetailsAt(id)});
  last_label_ = *entry;
  return entry->second;
}

}  // namespace weft
