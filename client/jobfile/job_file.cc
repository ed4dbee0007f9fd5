#include "client/jobfile/job_file.h"

#include "base/status_macros.h"
#include "client/formats/file.h"
#include "client/jobfile/loading.h"
#include "client/jobfile/modules.h"

namespace weft::client {
namespace {

void ForEachData(google::protobuf::RepeatedPtrField<v1::Task>& tasks,
                 const std::function<void(v1::Data&)>& visit) {
  for (v1::Task& task : tasks) {
    if (task.has_graph()) client::ForEachData(*task.mutable_graph()->mutable_graph(), visit);
    if (task.has_repeat()) ForEachData(*task.mutable_repeat()->mutable_tasks(), visit);
    if (task.has_while_loop()) ForEachData(*task.mutable_while_loop()->mutable_tasks(), visit);
    if (task.has_branch()) {
      ForEachData(*task.mutable_branch()->mutable_tasks(), visit);
      ForEachData(*task.mutable_branch()->mutable_else_tasks(), visit);
    }
  }
}

}  // namespace

absl::StatusOr<v1::Graph> LoadJobFile(const std::string& file, const LoadOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const auto text, ReadBytes({file, options.directory}, kMaxJobFileBytes));
  return LoadJobText(text, file, options);
}

absl::StatusOr<v1::Graph> LoadJobText(std::string_view text, const std::string& file,
                                      const LoadOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const std::string clean, CleanText(text, file));
  try {
    return Loading(options).LoadRoot(clean, {file, options.directory});
  } catch (const Refusal& refusal) {
    return StatusOf(refusal);
  }
}

absl::StatusOr<v1::Module> LoadModuleFile(const std::string& file) {
  try {
    return ReadModule({.kind = Node::kScalar, .file = &file, .text = file}, {});
  } catch (const Refusal& refusal) {
    return absl::InvalidArgumentError(refusal.problem +
                                      (refusal.advice.empty() ? "" : "\n  " + refusal.advice));
  }
}

void ForEachData(v1::Graph& graph, const std::function<void(v1::Data&)>& visit) {
  for (v1::Data& data : *graph.mutable_data()) visit(data);
  ForEachData(*graph.mutable_tasks(), visit);
}

absl::Status BlameData(const v1::Data& data, const absl::Status& cause) {
  return StatusOf(RefusalOf(data, cause));
}

}  // namespace weft::client
