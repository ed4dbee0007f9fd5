#include "server/daemon/tenant/runnable_graph.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/values.h"

namespace weft::api {
namespace {

using check::Quote;

constexpr size_t kMaxCachedRuns = 1024;

// A map's entries come in no fixed order.
template <typename Map>
auto SortedEntries(Map& map) {
  absl::InlinedVector<decltype(&*map.begin()), 8> entries;
  for (auto& entry : map) entries.push_back(&entry);
  std::ranges::sort(entries, [](const auto* a, const auto* b) { return a->first < b->first; });
  return entries;
}

size_t CountNamed(const std::vector<NameTable::Entry>& data) {
  return std::ranges::count_if(data,
                               [](const NameTable::Entry& entry) { return !entry->name.empty(); });
}

// Spells out all of the options that a RunNames depends on.
std::string KeyOf(const v1::RunOptions& options) {
  std::string key = {options.check() ? 'C' : '-', options.has_outputs() ? 'O' : '-',
                     IsKept(options) ? 'K' : '-'};
  const auto append = [&](std::string_view part, std::string_view text) {
    absl::StrAppend(&key, part, text.size(), ":", text);
  };
  for (const auto* binding : SortedEntries(options.bindings())) {
    append("b", binding->first);
    append("=", binding->second.SerializeAsString());
  }
  for (const auto* input : SortedEntries(options.inputs())) append("i", input->first);
  for (const std::string& name : options.outputs().names()) append("o", name);
  for (const std::string& pass : options.disabled_passes()) append("p", pass);
  return key;
}

absl::StatusOr<DataRef> Store(Engine& engine, const Variable& variable, std::string_view bytes) {
  WEFT_ASSIGN_OR_RETURN(HostArray value, engine.Allocate(variable.layout));
  value.Write(0, bytes);
  DataRef data = engine.Declare(variable.name, variable.layout);
  // Were this to fail, the data would have no value, and its readers would be refused.
  engine.Upload(data, std::move(value), [](const absl::Status&) {});
  return data;
}

// Includes the modules and graphs that the source names, unless they are already in `counted`.
uint64_t SourceBytes(const check::GraphSource& source, absl::flat_hash_set<const void*>& counted) {
  uint64_t bytes = source.message.ByteSizeLong();
  for (const auto& [id, module] : source.modules) {
    if (!counted.insert(module.get()).second) continue;
    bytes += module->content.size();
    for (const Module::Header& header : module->headers) bytes += header.text.size();
  }
  for (const auto& [id, child] : source.graphs) {
    if (counted.insert(child.get()).second) bytes += SourceBytes(*child, counted);
  }
  return bytes;
}

}  // namespace

bool IsKept(const v1::RunOptions& options) {
  return options.detached() || !options.idempotency_key().empty();
}

bool IsUserTask(const Task& task) {
  return !std::holds_alternative<JoinTask>(task.work) &&
         !std::holds_alternative<RestartTask>(task.work);
}

uint64_t JobOrder::KeptBytes() const {
  absl::flat_hash_set<const void*> counted;
  uint64_t bytes = options.size() + SourceBytes(*origin->source, counted);
  for (const VariableId id : request.run->shape().outputs)
    bytes += request.run->graph().variables[id].layout.bytes();
  return bytes;
}

absl::StatusOr<std::unique_ptr<RunnableGraph>> RunnableGraph::Create(
    Engine& engine, const NameTable& data, std::shared_ptr<const Program> program,
    check::CheckedGraph checked, std::shared_ptr<const GraphOrigin> origin,
    absl::Status native_code, SessionId session) {
  std::unique_ptr<RunnableGraph> graph(new RunnableGraph(engine, data));
  absl::flat_hash_map<const v1::Data*, DataRef> stored;
  for (const auto& [variable, message] : checked.values) {
    DataRef& value = stored[message];
    if (!value) {
      WEFT_ASSIGN_OR_RETURN(value,
                            Store(engine, program->graph.variables[variable], message->values()));
    }
    graph->values_.push_back({variable, value});
  }
  graph->program_ = std::move(program);
  graph->proofs_ = std::make_unique<RunProofs>(graph->program_->graph);
  graph->interface_ = std::move(checked.interface);
  graph->origin_ = std::move(origin);
  graph->native_code_ = std::move(native_code);
  graph->session_ = session;
  graph->Survey();
  return graph;
}

void RunnableGraph::Survey() {
  const Graph& graph = program_->graph;
  const uint32_t end = graph.tasks.size();
  first_change_.assign(graph.variables.size(), end);
  for (uint32_t number = 0; number < end; ++number) {
    const Task& task = graph.tasks[TaskId{number}];
    task_count_ += IsUserTask(task);
    ForEachUse(task, [&](VariableId variable, Access access) {
      if (access != Access::kRead)
        first_change_[variable] = std::min(first_change_[variable], number);
    });
    if (std::holds_alternative<SaveTask>(task.work)) saves_.push_back(TaskId{number});
    if (std::holds_alternative<AwaitTask>(task.work)) {
      // In a loop, what is written after the await also runs before it.
      const auto next = std::ranges::upper_bound(graph.body, TaskId{number});
      awaits_end_ = next == graph.body.end() ? end : Number(*next);
    }
  }
}

absl::Status RunnableGraph::RefuseData(absl::StatusCode code, VariableId variable,
                                       std::string_view problem, std::string_view advice) const {
  const Variable& data = program_->graph.variables[variable];
  return MakeError(code, {.location = data.location, .data = data.name},
                   absl::StrCat("data ", Quote(data.name), problem), advice);
}

absl::StatusOr<VariableId> RunnableGraph::FindArray(std::string_view verb,
                                                    const std::string& name) const {
  const auto found = interface_.data.find(name);
  const bool declared = found != interface_.data.end();
  if (declared && found->second.kind == check::GraphInterface::Data::Kind::kArray) {
    return found->second.variables.front();
  }
  return MakeError(
      absl::StatusCode::kInvalidArgument, {.data = name},
      absl::StrCat("the run ", verb, " ", Quote(name), ", which is not an array of the graph"),
      declared ? "a token has no value, and a bundle's members are named one by one"
               : check::Suggestion(name).Among(interface_.data).Or("declare it under data"));
}

absl::Status RunnableGraph::Bind(const check::GraphInterface::Stored& stored,
                                 const std::vector<NameTable::Entry>* data, RunNames& run) const {
  const size_t index = run.data.size();
  absl::StatusOr<NameTable::Entry> found =
      data == nullptr ? data_.Find(stored.handle) : absl::DataLossError("it was lost, or replaced");
  if (data != nullptr && index < data->size() && (*data)[index]) found = (*data)[index];
  if (!found.ok()) {
    return RefuseData(found.status().code(), stored.variable,
                      absl::StrCat(": ", found.status().message()));
  }
  const DataEntry& entry = *run.data.emplace_back(*found);
  const Layout& layout = program_->graph.variables[stored.variable].layout;
  if (entry.layout != layout) {
    return RefuseData(absl::StatusCode::kInvalidArgument, stored.variable,
                      absl::StrCat(" is ", layout.Name(), ", but the stored data ",
                                   Quote(entry.Label()), " is ", entry.layout.Name()),
                      "the two must have the same type, shape and tiles");
  }
  if (!std::ranges::contains(run.sessions, entry.session)) run.sessions.push_back(entry.session);
  const uint32_t first_change = first_change_[stored.variable];
  if (!stored.initial_value && first_change < program_->graph.tasks.size())
    run.changed.push_back(*found);
  if (!entry.name.empty() && !stored.initial_value) {
    run.changes_named_data |= first_change < program_->graph.tasks.size();
    run.changes_named_data_before_await |= first_change < awaits_end_;
  }
  return absl::OkStatus();
}

// The shape must have one binding for each of the run's data, and no others yet.
absl::Status RunnableGraph::CheckSaves(const JobShape& shape, const RunNames& run) const {
  const Graph& graph = program_->graph;
  const auto bound = std::span(shape.bindings);
  for (const TaskId id : saves_) {
    const VariableId variable = std::get<SaveTask>(graph.tasks[id].work).value.variable;
    const auto found = std::ranges::lower_bound(bound, variable, {}, &JobShape::Binding::variable);
    absl::Status status =
        absl::FailedPreconditionError("it is the job's own data\n  only named data can be saved");
    if (found != bound.end() && found->variable == variable && !found->initial_value) {
      const DataEntry& entry = *run.data[found - bound.begin()];
      status = entry.removed ? absl::OkStatus() : CheckSaveable(entry, data_.has_disk());
    }
    if (status.ok()) continue;
    ErrorDetails details = graph.DetailsAt(id);
    details.data = graph.variables[variable].name;
    return MakeError(status.code(), details,
                     absl::StrCat(graph.TaskLabel(id), " can't save ", Quote(details.data), ": ",
                                  status.message()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const RunNames>> RunnableGraph::Resolve(
    const v1::RunOptions& options, const std::vector<KernelId>& proved,
    const std::vector<NameTable::Entry>* given) const {
  RunNames run{.sessions = {session_}, .awaits = awaits_end_ > 0, .saves = !saves_.empty()};
  JobShape shape{
      .outputs = interface_.outputs,
      .check = options.check(),
      .disabled_passes = {options.disabled_passes().begin(), options.disabled_passes().end()},
      .stops_often = IsKept(options),
      .proved = proved};
  absl::btree_map<VariableId, check::GraphInterface::Stored> stored;
  for (const auto& declared : interface_.stored) stored[declared.variable] = declared;
  for (const auto& [name, handle] : options.bindings()) {
    WEFT_ASSIGN_OR_RETURN(const VariableId variable, FindArray("binds", name));
    stored[variable] = {variable, handle};
  }
  for (const auto* input : SortedEntries(options.inputs())) {
    WEFT_ASSIGN_OR_RETURN(const VariableId variable, FindArray("has an input for", input->first));
    if (const auto bound = stored.extract(variable); bound && !bound.mapped().initial_value) {
      return RefuseData(absl::StatusCode::kInvalidArgument, variable,
                        " is stored data, so it can't have an input",
                        "upload its new value before the run");
    }
    shape.inputs.push_back(variable);
  }
  if (options.has_outputs()) {
    WEFT_ASSIGN_OR_RETURN(shape.outputs, interface_.FindOutputs(options.outputs().names()));
  }
  for (const auto* variables : {&shape.inputs, &shape.outputs}) {
    for (const VariableId id : *variables)
      run.bytes += program_->graph.variables[id].layout.bytes();
  }

  std::vector<DataRef> arrays;
  const auto add_binding = [&](VariableId variable, DataRef data, bool initial_value) {
    shape.bindings.push_back({variable, static_cast<uint32_t>(arrays.size()), initial_value});
    arrays.push_back(std::move(data));
  };
  for (const auto& [variable, data] : stored) {
    WEFT_RETURN_IF_ERROR(Bind(data, given, run));
    add_binding(variable, run.data.back()->data, data.initial_value);
  }
  run.named_count = CountNamed(run.data);
  WEFT_RETURN_IF_ERROR(CheckSaves(shape, run));
  const absl::flat_hash_set<VariableId> inputs(shape.inputs.begin(), shape.inputs.end());
  for (const auto& [variable, data] : values_) {
    if (!stored.contains(variable) && !inputs.contains(variable))
      add_binding(variable, data, /*initial_value=*/true);
  }
  WEFT_ASSIGN_OR_RETURN(run.prepared, engine_.Prepare(program_, std::move(shape), arrays));
  return std::make_shared<RunNames>(std::move(run));
}

absl::StatusOr<std::shared_ptr<const RunNames>> RunnableGraph::FindOrResolve(
    const v1::RunOptions& options, const std::vector<KernelId>& proved) {
  std::string key = KeyOf(options);
  for (const KernelId kernel : proved) absl::StrAppend(&key, "k", Number(kernel));
  if (const auto found = runs_.find(key); found != runs_.end()) {
    Cached& cached = found->second;
    if (cached.removals == data_.removals() ||
        (std::ranges::none_of(cached.run->data, &DataEntry::removed) &&
         CountNamed(cached.run->data) == cached.run->named_count)) {
      cached.removals = data_.removals();
      return cached.run;
    }
    runs_.erase(found);
  }
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<const RunNames> run, Resolve(options, proved, nullptr));
  if (runs_.size() == kMaxCachedRuns) runs_.clear();
  runs_[std::move(key)] = {run, data_.removals()};
  return run;
}

absl::StatusOr<std::string> RunnableGraph::Parameters(const v1::RunOptions& options) const {
  const auto& parameters = program_->graph.parameters;
  std::string bytes = interface_.defaults;
  for (const auto& [name, scalar] : options.parameters()) {
    const auto found = interface_.parameters.find(name);
    if (found == interface_.parameters.end()) {
      return MakeError(
          absl::StatusCode::kInvalidArgument, {},
          absl::StrCat("the run sets ", Quote(name), ", which is not a parameter of the graph"),
          check::Suggestion(name).Among(interface_.parameters).Or("declare it under params"));
    }
    const absl::StatusOr<std::string> value =
        check::ToParameter(scalar, parameters[found->second].dtype);
    if (!value.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("parameter ", Quote(name), ": ", value.status().message()));
    }
    bytes.replace(size_t{Number(found->second)} * kParameterBytes, kParameterBytes, *value);
  }
  for (const ParameterId id : interface_.required) {
    if (options.parameters().contains(parameters[id].name)) continue;
    return MakeError(absl::StatusCode::kInvalidArgument, {},
                     absl::StrCat("parameter ", Quote(parameters[id].name), " has no value"),
                     "give it a default under params, or a value for this run");
  }
  for (const ParameterId id : interface_.counts) {
    int64_t count = 0;
    std::memcpy(&count, &bytes[size_t{Number(id)} * kParameterBytes], sizeof count);
    if (count >= 0) continue;
    return MakeError(absl::StatusCode::kInvalidArgument, {},
                     absl::StrCat("parameter ", Quote(parameters[id].name),
                                  " counts the passes of a repeat, and is out of range"),
                     "a count is from 0 to 2^63 - 1");
  }
  for (ParameterId id{}; id < parameters.NextId(); id = ParameterId{Number(id) + 1}) {
    for (const auto& [dtype, kernel] : parameters[id].limits) {
      uint64_t bits = 0;
      std::memcpy(&bits, &bytes[size_t{Number(id)} * kParameterBytes], sizeof bits);
      v1::Scalar value;
      IsSigned(parameters[id].dtype) ? value.set_integer(static_cast<int64_t>(bits))
                                     : value.set_unsigned_integer(bits);
      const absl::Status fits = check::ToElement(value, {dtype}).status();
      if (fits.ok()) continue;
      return MakeError(
          absl::StatusCode::kInvalidArgument, {},
          absl::StrCat("parameter ", Quote(parameters[id].name),
                       " is too large or too small for the kernel ",
                       Quote(program_->compiled.code[kernel].name), ": ", fits.message()));
    }
  }
  return bytes;
}

absl::StatusOr<JobOrder> RunnableGraph::Order(v1::RunOptions&& options,
                                              std::optional<std::vector<NameTable::Entry>> data) {
  JobOrder order{.tag = options.tag(),
                 .detached = options.detached(),
                 .name = options.name(),
                 .key = options.idempotency_key()};
  if (!order.name.empty()) WEFT_RETURN_IF_ERROR(check::CheckName("job", order.name));
  if (!order.key.empty()) WEFT_RETURN_IF_ERROR(check::CheckName("idempotency key", order.key));
  if (order.kept()) {
    order.origin = origin_;
    order.options = options.SerializeAsString();
  }
  JobRequest& request = order.request;
  request.atomic = options.atomic();
  request.trace = options.trace();
  for (const uint32_t device : options.devices()) {
    if (device >= kMaxDevices) {
      return absl::InvalidArgumentError(
          absl::StrCat("the run asks for device:", device, ", which no daemon has"));
    }
    request.devices.Add(Device(static_cast<int>(device)));
  }
  WEFT_ASSIGN_OR_RETURN(request.parameters, Parameters(options));
  const std::vector<KernelId>& proved = proofs_->Proved(request.parameters);
  WEFT_ASSIGN_OR_RETURN(order.run,
                        data ? Resolve(options, proved, &*data) : FindOrResolve(options, proved));
  if (request.atomic && order.run->saves) {
    return MakeError(absl::StatusCode::kInvalidArgument, {},
                     "an atomic job can't have a save task, since a save can't be taken back",
                     "drop one of the two");
  }
  request.run = order.run->prepared;

  for (auto* input : SortedEntries(*options.mutable_inputs())) {
    const VariableId variable = request.run->shape().inputs[request.inputs.size()];
    const Layout& layout = program_->graph.variables[variable].layout;
    // The bytes of a shared input are found later, by OrderRun.
    if (input->second.size() != layout.bytes() && !options.shared_inputs().contains(input->first)) {
      return RefuseData(absl::StatusCode::kInvalidArgument, variable,
                        absl::StrCat(" has an input of ", input->second.size(), " bytes, but ",
                                     layout.Name(), " takes ", layout.bytes()),
                        "send all of it, in its own dtype");
    }
    request.inputs.push_back(std::move(input->second));
  }

  const double seconds = options.deadline_seconds();
  if (std::isnan(seconds) || seconds < 0) {
    return MakeError(absl::StatusCode::kInvalidArgument, {},
                     absl::StrCat("the run's deadline is ", seconds, " seconds"),
                     "give a positive number, or 0 for the default");
  }
  if (seconds > 0) request.deadline = absl::Seconds(seconds);
  return order;
}

}  // namespace weft::api
