#include "server/daemon/check/packed_tasks.h"

#include <google/protobuf/unknown_field_set.h>

#include <string>
#include <vector>

#include "core/graph/error.h"
#include "core/memory/heap_budget.h"
#include "server/daemon/check/wire_fields.h"

namespace weft::check {
namespace {

// Its bytes are those of a Graph that has nothing but tasks.
constexpr int kPackedField = google::protobuf::FieldDescriptor::kMaxNumber;
constexpr size_t kLeastPackedBytes = 16 << 10;
constexpr int kLeastPackedTasks = 256;
// A longer task is parsed with its request, where its size is measured first.
constexpr size_t kMostBytesOfAPackedTask = 64 << 10;

bool HasTasks(const v1::Task& task) {
  return task.has_graph() || task.has_repeat() || task.has_while_loop() || task.has_branch();
}

bool MayBePacked(std::string_view task) {
  if (task.size() > kMostBytesOfAPackedTask) return false;
  Fields fields(task);
  while (fields.Next()) {
    if (fields.Is(v1::Task::kGraphFieldNumber) || fields.Is(v1::Task::kRepeatFieldNumber) ||
        fields.Is(v1::Task::kWhileLoopFieldNumber) || fields.Is(v1::Task::kBranchFieldNumber)) {
      return false;
    }
  }
  return fields.Ended();
}

// The last tasks that follow each other and may be packed.
std::string_view LastTasks(std::string_view graph) {
  std::string_view tasks;
  for (Fields fields(graph); fields.Next();) {
    if (fields.Is(kPackedField)) return {};
    if (!fields.Is(v1::Graph::kTasksFieldNumber)) continue;
    const std::string_view task = fields.whole();
    if (!MayBePacked(fields.content())) {
      tasks = {};
    } else {
      tasks = tasks.end() == task.begin() ? std::string_view(tasks.begin(), task.end()) : task;
    }
  }
  return tasks;
}

// The bytes of `wire` on both sides of a part of it.
bool MergeAround(std::string_view wire, std::string_view part, google::protobuf::Message& message,
                 Merge merge) {
  return merge({wire.begin(), part.begin()}, message) && merge({part.end(), wire.end()}, message);
}

template <typename Request>
bool Parse(std::string_view wire, Request& request, Merge merge) {
  int graphs = 0;
  std::string_view field;
  std::string_view graph;
  for (Fields fields(wire); wire.size() >= kLeastPackedBytes && fields.Next();) {
    if (!fields.Is(Request::kGraphFieldNumber)) continue;
    ++graphs;
    field = fields.whole();
    graph = fields.content();
  }
  const std::string_view tasks = graphs == 1 ? LastTasks(graph) : "";
  if (tasks.size() < kLeastPackedBytes) return merge(wire, request);
  HeapBudget::Check(tasks.size());
  request.mutable_graph()->mutable_unknown_fields()->AddLengthDelimited(kPackedField, tasks);
  return MergeAround(wire, field, request, merge) &&
         MergeAround(graph, tasks, *request.mutable_graph(), merge);
}

absl::Status Malformed() {
  return MakeError(absl::StatusCode::kInvalidArgument, {},
                   "a task of the graph is no valid message",
                   "make the request with a protobuf library, and keep its strings to UTF-8");
}

std::vector<std::string_view> Packs(const v1::Graph& graph) {
  std::vector<std::string_view> packs;
  for (int at = 0; at < graph.unknown_fields().field_count(); ++at) {
    const google::protobuf::UnknownField& field = graph.unknown_fields().field(at);
    if (field.number() == kPackedField &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) {
      packs.push_back(field.length_delimited());
    }
  }
  return packs;
}

}  // namespace

bool MergePlainly(std::string_view wire, google::protobuf::Message& message) {
  return message.MergeFromString(wire);
}

bool ParsePacking(std::string_view wire, v1::RegisterGraphRequest& request, Merge merge) {
  return Parse(wire, request, merge);
}
bool ParsePacking(std::string_view wire, v1::SubmitRequest& request, Merge merge) {
  return Parse(wire, request, merge);
}

void PackLastTasks(v1::Graph& graph) {
  auto& tasks = *graph.mutable_tasks();
  int first = tasks.size();
  while (first > 0 && !HasTasks(tasks[first - 1])) --first;
  if (tasks.size() - first < kLeastPackedTasks || !Packs(graph).empty()) return;
  std::string pack;
  v1::Graph one;
  for (int at = first; at < tasks.size(); ++at, one.clear_tasks()) {
    one.add_tasks()->Swap(&tasks[at]);
    one.AppendToString(&pack);
  }
  tasks.DeleteSubrange(first, tasks.size() - first);
  graph.mutable_unknown_fields()->AddLengthDelimited(kPackedField, pack);
}

uint64_t CountPackedTasks(const v1::Graph& graph) {
  uint64_t count = 0;
  for (const std::string_view pack : Packs(graph)) {
    for (Fields fields(pack); fields.Next();) ++count;
  }
  return count;
}

absl::Status ForEachPackedTask(const v1::Graph& graph,
                               absl::FunctionRef<absl::Status(std::string_view)> visit) {
  for (const std::string_view pack : Packs(graph)) {
    Fields fields(pack);
    while (fields.Next() && fields.Is(v1::Graph::kTasksFieldNumber)) {
      WEFT_RETURN_IF_ERROR(visit(fields.content()));
    }
    if (!fields.Ended()) return Malformed();
  }
  return absl::OkStatus();
}

absl::Status WithParsedTask(std::string_view wire,
                            absl::FunctionRef<absl::Status(const v1::Task&)> visit) {
  alignas(std::max_align_t) char room[8 << 10];
  HeapBudget::Check(wire.size() * kMostParsedBytesOfAByte);
  google::protobuf::Arena arena(room, sizeof room);
  auto& task = *google::protobuf::Arena::Create<v1::Task>(&arena);
  return task.ParseFromString(wire) && !HasTasks(task) ? visit(task) : Malformed();
}

}  // namespace weft::check
