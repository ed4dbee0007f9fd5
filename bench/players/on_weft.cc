// A tenant as a client of the daemon at WEFT_SERVER, with the token WEFT_TOKEN.
#include <cstdlib>
#include <memory>

#include "bench/players/kernel_source.h"
#include "bench/players/player.h"
#include "client/transport/connection.h"

namespace weft::bench {
namespace {

void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << "\n";
  std::_Exit(1);
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

class WeftRunner final : public Runner {
 public:
  WeftRunner(const char* address, const char* token) : connection_(address, {.token = token}) {}

  void Load(const Work& work) override {
    const int64_t size = int64_t{work.blocks} * kThreads;
    v1::DeclareDataRequest create;
    create.set_session_id(session_->id());
    *create.mutable_layout() = client::MakeLayout(v1::U32, {size});
    state_ = client::ById(
        Must(connection_.Upload(create, client::BytesOf(std::vector<uint32_t>(size)))).id());

    v1::Graph graph;
    graph.add_modules()->set_source(KernelSource().front().content);
    v1::Data& data = *graph.add_data();
    data.set_name("state");
    *data.mutable_stored() = state_;
    for (int i = 0; i < work.kernels; ++i) *graph.add_tasks()->mutable_kernel() = KernelOf(work);
    request_.set_graph_id(Must(connection_.RegisterGraph(graph, session_->id())).id());
  }

  void Submit() override {
    if (!stream_->Send(request_)) Check(stream_->Finish());
  }

  void WaitForOldest() override { Check(Must(stream_->ReceiveJob()).status); }

  std::vector<uint32_t> State() override {
    return Must(connection_.Download(state_)).As<uint32_t>();
  }

 private:
  static v1::Kernel KernelOf(const Work& work) {
    v1::Kernel kernel;
    kernel.set_name("churn");
    kernel.add_grid(work.blocks);
    kernel.add_block(kThreads);
    v1::Operand& state = *kernel.add_arguments()->mutable_operand();
    state.mutable_data()->set_name("state");
    state.set_access(v1::Operand::UPDATE);
    const auto pass = [&](v1::DType dtype, int64_t number) {
      v1::Argument::Value& value = *kernel.add_arguments()->mutable_value();
      value.set_dtype(dtype);
      value.mutable_value()->set_integer(number);
    };
    pass(v1::U32, kFactor);
    pass(v1::I32, work.rounds);
    return kernel;
  }

  client::Connection connection_;
  std::unique_ptr<client::Session> session_ = Must(connection_.OpenSession());
  std::unique_ptr<client::RunStream> stream_ = connection_.OpenRunStream();
  v1::DataHandle state_;
  v1::RunRequest request_;
};

}  // namespace
}  // namespace weft::bench

int main() {
  const char* address = std::getenv("WEFT_SERVER");
  const char* token = std::getenv("WEFT_TOKEN");
  if (address == nullptr || token == nullptr) {
    std::cerr << "bench/tenancy.py starts this, with WEFT_SERVER and WEFT_TOKEN\n";
    return 2;
  }
  weft::bench::WeftRunner runner(address, token);
  return weft::bench::Player(runner).Play();
}
