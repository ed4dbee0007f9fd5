// A Graph's declarations, and its runs.

#include <algorithm>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "client/jobfile/job_file.h"
#include "client/library/graph_state.h"
#include "client/library/job_stream.h"

namespace weft::inline library {
namespace {

using detail::GraphState;
using detail::ToMessage;

void Locate(Here here, v1::Location& location) {
  location.set_file(here.file_name());
  location.set_line(here.line());
}

v1::Module& AddModule(GraphState& graph, const ModuleOptions& options, v1::Module read = {}) {
  v1::Module& module = *graph.Change().add_modules() = std::move(read);
  for (const auto& [name, text] : options.headers) {
    auto& headers = *module.mutable_headers();
    const auto found = std::ranges::find(headers, name, &v1::Module::Header::name);
    v1::Module::Header& header = found == headers.end() ? *headers.Add() : *found;
    header.Clear();
    header.set_name(name);
    header.set_text(text);
  }
  module.mutable_defines()->insert(options.defines.begin(), options.defines.end());
  module.mutable_flags()->Assign(options.flags.begin(), options.flags.end());
  module.set_unchecked(options.unchecked);
  if (options.nvcc) module.set_compiler(v1::Module::NVCC);
  return module;
}

Data AddData(GraphState& graph, std::string name, detail::DataState state, Here here) {
  state.declaration.set_name(std::move(name));
  Locate(here, *state.declaration.mutable_location());
  Data data = Internals::MakeData(std::move(state));
  graph.Use(Internals::StateOf(data));
  return data;
}

}  // namespace

Graph Internals::MakeGraph(std::shared_ptr<detail::JobStream> stream) {
  Graph graph;
  graph.graph_ = std::make_shared<GraphState>();
  graph.graph_->stream = std::move(stream);
  return graph;
}

void Graph::AddSource(std::string source, const ModuleOptions& options, Here here) {
  v1::Module& module = AddModule(*graph_, options);
  module.set_source(std::move(source));
  Locate(here, *module.mutable_location());
}

void Graph::AddFile(const std::filesystem::path& file, const ModuleOptions& options) {
  AddModule(*graph_, options, detail::Must(client::LoadModuleFile(file)));
}

void Graph::AddOperator(std::string name, std::string identity, std::string combine,
                        bool commutative, Here here) {
  v1::Operator& op = *graph_->Change().add_operators();
  op.set_name(std::move(name));
  op.set_identity(std::move(identity));
  op.set_combine(std::move(combine));
  op.set_commutative(commutative);
  Locate(here, *op.mutable_location());
}

void Graph::AddSize(std::string name, int64_t value) {
  v1::Constant& size = *graph_->Change().add_sizes();
  size.set_name(std::move(name));
  size.set_value(value);
}

Variable Graph::Declare(std::string name, DType dtype, const std::optional<Scalar>& value,
                        Here here) {
  v1::Parameter& parameter = *graph_->Change().add_parameters();
  parameter.set_name(name);
  parameter.set_dtype(static_cast<v1::DType>(dtype));
  if (value) *parameter.mutable_value() = ToMessage(*value);
  Locate(here, *parameter.mutable_location());
  return {std::move(name)};
}

Data Graph::Declare(std::string name, const ElementType& type, const Shape& shape,
                    const Shape& tile, const Start& start, Here here) {
  detail::DataState state;
  *state.declaration.mutable_layout() = detail::ToLayout(type, shape, tile);
  if (const auto* fill = std::get_if<Scalar>(&start)) {
    *state.declaration.mutable_fill() = ToMessage(*fill);
  } else if (const auto* values = std::get_if<std::span<const std::byte>>(&start)) {
    state.declaration.set_values(
        std::string_view(reinterpret_cast<const char*>(values->data()), values->size()));
  }
  return AddData(*graph_, std::move(name), std::move(state), here);
}

void Graph::SetCopy(const Data& data, std::string kernel) {
  graph_->Use(Internals::StateOf(data));
  std::ranges::find(*graph_->Change().mutable_data(), data.name(), &v1::Data::name)
      ->set_copy(std::move(kernel));
}

Data Graph::Token(std::string name, Here here) {
  detail::DataState state;
  state.declaration.set_token(true);
  return AddData(*graph_, std::move(name), std::move(state), here);
}

Data Graph::Bundle(std::string name, std::vector<std::string> members, Here here) {
  detail::DataState state;
  v1::Data::Bundle& bundle = *state.declaration.mutable_bundle();
  for (std::string& member : members) bundle.add_members(std::move(member));
  return AddData(*graph_, std::move(name), std::move(state), here);
}

Data Graph::Rename(std::string name, const Data& stored, Here here) {
  Internals::StoredOf(stored);
  return AddData(*graph_, std::move(name), *Internals::StateOf(stored), here);
}

Path Graph::StartPath(std::string place) {
  Path path;
  path.graph_ = graph_;
  path.path_ = std::make_shared<detail::PathState>(absl::StrCat("path #", ++graph_->paths),
                                                   std::move(place));
  return path;
}

void Graph::Compile() const { graph_->Register(); }

Job Graph::Run(const RunOptions& options) const {
  return Internals::StartJob(graph_->Register(), options);
}

std::string Graph::Explain(const RunOptions& options) const {
  v1::ExplainRequest request;
  request.set_graph_id(graph_->Register().id);
  Internals::Convert(options, *graph_->stream->session(), *request.mutable_options());
  return detail::Must(graph_->stream->AfterJobs().Explain(request));
}

}  // namespace weft::inline library
