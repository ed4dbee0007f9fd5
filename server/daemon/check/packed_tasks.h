// A parsed task takes ten times the memory that it took on the wire, in some thirty allocations. So
// the last tasks of a long graph stay as they were sent, in a field that Graph doesn't know, and
// are parsed one at a time as they are checked. The field stays when the graph is serialised.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "weft/v1/weft.pb.h"

namespace weft::check {

// An empty message takes two bytes on the wire, and up to 256 once it is parsed.
constexpr uint64_t kMostParsedBytesOfAByte = 128;

using Merge = absl::FunctionRef<bool(std::string_view wire, google::protobuf::Message& message)>;
bool MergePlainly(std::string_view wire, google::protobuf::Message& message);

// Parses into an empty request like ParseFromString, but leaves the last tasks packed. A malformed
// task may be found only later. `merge` parses the parts that don't stay packed.
bool ParsePacking(std::string_view wire, v1::RegisterGraphRequest& request,
                  Merge merge = MergePlainly);
bool ParsePacking(std::string_view wire, v1::SubmitRequest& request, Merge merge = MergePlainly);

// Packs the last tasks of a graph that was parsed whole.
void PackLastTasks(v1::Graph& graph);

// Packed tasks come after the graph's others. None has tasks within it or names a child graph.
uint64_t CountPackedTasks(const v1::Graph& graph);
// Visits the bytes of each packed task.
absl::Status ForEachPackedTask(const v1::Graph& graph,
                               absl::FunctionRef<absl::Status(std::string_view wire)> visit);
// The task lasts only for the visit.
absl::Status WithParsedTask(std::string_view wire,
                            absl::FunctionRef<absl::Status(const v1::Task&)> visit);

}  // namespace weft::check
