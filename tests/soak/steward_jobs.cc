#include "tests/soak/steward_jobs.h"

#include <algorithm>
#include <utility>

#include "tests/random/model.h"

namespace weft::test {
namespace {

v1::Task& InsertTask(v1::Graph& graph, int at) {
  auto& tasks = *graph.mutable_tasks();
  tasks.Add();
  std::rotate(tasks.pointer_begin() + at, tasks.pointer_end() - 1, tasks.pointer_end());
  return tasks[at];
}

std::string BytesOf(const Store& store, const std::string& name) {
  return Encode(store.at(name).layout, store.at(name).array);
}

}  // namespace

StewardJob::StewardJob(Dice& dice, const Limits& limits, const std::vector<Variable>& stored,
                       Values values, const std::string& key)
    : stored_(stored), before_(std::move(values)) {
  options_.set_detached(true);
  options_.set_idempotency_key(key);
  options_.set_deadline_seconds(300);  // So that a hang is a fault.
  options_.set_atomic(dice.OneIn(8));
  const Store store = StoreBefore();
  do {
    graph_ = RandomGraph(dice, limits, dice.Among({8, 15, 30}), stored);
    graph_.clear_device_launch();
    InsertTask(graph_, static_cast<int>(dice.Between(0, graph_.tasks_size()))).set_await(key);
    SetRandomParameters(dice, options_);
    // Any id has it say what a failure may leave.
    meaning_ = Interpret(graph_, options_, store, /*failed_job=*/1);
  } while (meaning_.objections.MustRefuse() || meaning_.passes_limit);
  saves_at_ = static_cast<int>(dice.Between(0, graph_.tasks_size()));
}

Store StewardJob::StoreBefore() const {
  Store store;
  for (const Variable& data : stored_) {
    store.emplace(data.name, Data(data.layout))
        .first->second.Set(Decode(data.layout, before_.at(data.name)));
  }
  return store;
}

v1::SubmitRequest StewardJob::request() const {
  v1::SubmitRequest request;
  *request.mutable_options() = options_;
  v1::Graph& graph = *request.mutable_graph() = graph_;
  for (const v1::Data& data : graph_.data()) {
    if (data.has_stored() && !options_.atomic())
      InsertTask(graph, saves_at_).mutable_save()->set_name(data.name());
  }
  return request;
}

absl::Status StewardJob::Check(const client::JobResult& result) const {
  if (result.state != v1::SUCCEEDED)
    return absl::InternalError(v1::JobState_Name(result.state) + " " + result.status.ToString());
  Model model;
  for (const Variable& data : stored_) {
    model.Declared(data.name, data.layout);
    model.Uploaded(data.name, before_.at(data.name), absl::OkStatus()).IgnoreError();
  }
  return model.Ran(graph_, options_, {}, result).status();
}

Values StewardJob::After() const {
  Values values;
  for (const Variable& data : stored_)
    values[data.name] = BytesOf(meaning_.after_success, data.name);
  return values;
}

std::set<std::string> StewardJob::OnTheWay(const std::string& name) const {
  std::set<std::string> values = {before_.at(name)};
  if (options_.atomic()) return values;
  for (const Store& store : meaning_.after_failure) values.insert(BytesOf(store, name));
  v1::Graph start = graph_;
  start.clear_outputs();
  start.mutable_tasks()->DeleteSubrange(saves_at_, graph_.tasks_size() - saves_at_);
  values.insert(BytesOf(Interpret(start, options_, StoreBefore()).after_success, name));
  return values;
}

}  // namespace weft::test
