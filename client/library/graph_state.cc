#include "client/library/graph_state.h"

#include <google/protobuf/unknown_field_set.h>

#include "absl/strings/str_cat.h"
#include "client/library/job_stream.h"
#include "client/library/wire.h"

namespace weft::inline library::detail {
namespace {

std::string NameOf(const GraphState& graph, size_t task) {
  const Heading& heading = graph.headings.at(task);
  return heading.name.empty() && heading.is_awaited ? absl::StrCat("#", task + 1) : heading.name;
}

void WriteTasks(const GraphState& graph, int field, const std::vector<size_t>& tasks, Wire& wire);

// A field that comes again adds to a message, and replaces a string.
void WriteTask(const GraphState& graph, size_t number, Wire& wire) {
  const ListedTask& task = graph.tasks[number];
  wire.Raw(task.bytes);
  if (task.path != nullptr) {
    wire.Text(v1::Task::kPathFieldNumber, task.path->name);
    wire.Text(v1::Task::kPlaceFieldNumber, task.path->place);
  }
  const auto found = graph.headings.find(number);
  if (found == graph.headings.end()) return;
  const Heading& heading = found->second;
  wire.Text(v1::Task::kNameFieldNumber, NameOf(graph, number));
  if (heading.place) wire.Text(v1::Task::kPlaceFieldNumber, *heading.place);
  for (const size_t earlier : heading.after)
    wire.Text(v1::Task::kAfterFieldNumber, NameOf(graph, earlier));
  for (const std::unique_ptr<InnerTasks>& list : heading.lists)
    wire.Nest(list->kind, [&] { WriteTasks(graph, list->field, list->tasks, wire); });
}

void WriteTasks(const GraphState& graph, int field, const std::vector<size_t>& tasks, Wire& wire) {
  for (const size_t task : tasks) wire.Nest(field, [&] { WriteTask(graph, task, wire); });
}

}  // namespace

Registration::~Registration() { stream->AfterJobs().RemoveGraph(id).IgnoreError(); }

v1::Graph& GraphState::Change() {
  registration = nullptr;
  return declarations;
}

Heading& GraphState::ChangeHeading(size_t task) {
  Change();
  return headings[task];
}

void GraphState::AddEdge(size_t later, size_t earlier) {
  ChangeHeading(later).after.push_back(earlier);
  ChangeHeading(earlier).is_awaited = true;
}

void GraphState::Use(const std::shared_ptr<const DataState>& used) {
  const std::string& name = used->declaration.name();
  if (used->stored != nullptr && used->stored->stream != stream) {
    Refuse(absl::StrCat("\"", name, "\" is another client's data"));
  }
  const auto [known, added] = data.try_emplace(name, used);
  if (added) {
    *Change().add_data() = used->declaration;
    return;
  }
  const std::shared_ptr<const Stored>& stored = known->second->stored;
  if (known->second == used || (stored && used->stored && stored->id == used->stored->id)) return;
  Refuse(absl::StrCat("the graph already has other data named \"", name, "\""));
}

std::string GraphState::Serialize() const {
  constexpr size_t kUsualBytesAroundATask = 4;
  const std::string declared = declarations.SerializeAsString();
  Wire wire(declared.size() + task_bytes + kUsualBytesAroundATask * tasks.size());
  wire.Raw(declared);
  WriteTasks(*this, v1::Graph::kTasksFieldNumber, top_level, wire);
  return std::move(wire).Take();
}

std::vector<DataUse> GraphState::Uses() const {
  std::vector<DataUse> uses = uses_of_children;
  for (const auto& [name, state] : data) {
    const std::string_view bundle = std::string_view(name).substr(0, name.find('.'));
    uses.push_back({.name = name,
                    .id = state->stored == nullptr ? 0 : state->stored->id,
                    .changed = changed.contains(name) || changed.contains(bundle)});
  }
  return uses;
}

const Registration& GraphState::Register() {
  const absl::MutexLock lock(mutex);
  if (registration == nullptr) {
    Session& session = *stream->session();
    v1::RegisterGraphRequest request;
    request.set_session_id(session.Id());
    request.mutable_unknown_fields()->AddLengthDelimited(
        v1::RegisterGraphRequest::kGraphFieldNumber, Serialize());
    const v1::GraphInfo info = Must(session.connection().RegisterGraph(request));
    registration = std::make_unique<Registration>(stream, info.id(),
                                                  std::make_shared<std::vector<DataUse>>(Uses()));
  }
  return *registration;
}

}  // namespace weft::inline library::detail
