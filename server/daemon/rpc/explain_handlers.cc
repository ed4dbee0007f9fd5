#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "core/explain/explain.h"
#include "server/daemon/rpc/handlers.h"
#include "server/daemon/tenant/response_limits.h"

namespace weft::api {
namespace {

absl::StatusOr<ExplainFormat> FormatOf(const v1::ExplainRequest& request) {
  switch (request.format()) {
    case v1::ExplainRequest::TEXT:
      return ExplainFormat::kText;
    case v1::ExplainRequest::DOT:
      return ExplainFormat::kDot;
    case v1::ExplainRequest::SVG:
      return ExplainFormat::kSvg;
    default:
      return MakeError(absl::StatusCode::kInvalidArgument, {}, "the format is unknown",
                       "ask for TEXT, DOT or SVG");
  }
}

class Explanation final : public Handler, public std::enable_shared_from_this<Explanation> {
 public:
  Explanation(Tenant& tenant, CallPtr<v1::ExplainRequest, v1::Explanation> call,
              v1::RunOptions options, ExplainFormat format)
      : tenant_(tenant), call_(std::move(call)), options_(std::move(options)), format_(format) {}

  void Start(RunnableGraph& graph) {
    const absl::StatusOr<JobOrder> order = graph.Order(std::move(options_));
    if (!order.ok()) return call_->Finish(order.status());
    // Posting this lets the engine first store the graph's inline values.
    tenant_.loop().Post(
        [weak = weak_from_this(), run = order->request.run, devices = order->request.devices] {
          if (const auto self = weak.lock()) self->Render(*run, devices);
        });
  }

  void Advance() override {
    if (!text_ || !call_->Written()) return;
    v1::Explanation response;
    response.set_chunk(text_->substr(sent_, kChunkBytes));
    sent_ += response.chunk().size();
    call_->Write(std::move(response));
    if (sent_ == text_->size()) call_->Finish(absl::OkStatus());
  }

 private:
  void Render(const PreparedRun& run, PlaceSet devices) {
    const absl::StatusOr<PlannedJob> job = tenant_.engine().Explain(run, devices);
    if (!job.ok()) return call_->Finish(job.status());
    absl::StatusOr<std::string> text = Metered(
        *tenant_.quota_checks().usage().work, "the explanation",
        [&]() -> absl::StatusOr<std::string> { return Explain(run.graph(), *job, format_); },
        &charge_);
    if (!text.ok()) return call_->Finish(text.status());
    text_ = *std::move(text);
    Advance();
  }

  Tenant& tenant_;
  const CallPtr<v1::ExplainRequest, v1::Explanation> call_;
  v1::RunOptions options_;
  const ExplainFormat format_;
  std::optional<std::string> text_;
  Charge charge_;  // For the text.
  size_t sent_ = 0;
};

}  // namespace

HandlerOr Serve(Tenant& tenant, CallPtr<v1::ExplainRequest, v1::Explanation> call) {
  v1::ExplainRequest request = *call->Read();
  WEFT_ASSIGN_OR_RETURN(const ExplainFormat format, FormatOf(request));
  auto handler =
      std::make_shared<Explanation>(tenant, call, std::move(*request.mutable_options()), format);
  if (request.has_graph()) {
    // The raw pointer is safe: the catalog drops the callback if the handler is gone.
    tenant.graphs().Build(std::move(*request.mutable_graph()), SessionId::kNone, handler,
                          [call, self = handler.get()](absl::StatusOr<GraphCatalog::Built> built) {
                            built.ok() ? self->Start(*built->graph) : call->Finish(built.status());
                          });
  } else {
    WEFT_ASSIGN_OR_RETURN(RunnableGraph* const graph, tenant.graphs().Find(request.graph_id()));
    handler->Start(*graph);
  }
  return handler;
}

}  // namespace weft::api
