// weft-worker: runs one tenant's plans for weftd.
#include <sched.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "server/devices/device_list.h"
#include "server/sandbox/enter.h"
#include "server/worker/backend/cpu/cpu_backend.h"
#include "server/worker/backend/cuda/cuda_backend.h"
#include "server/worker/executor/heap.h"
#include "server/worker/executor/serve.h"

namespace weft {
namespace {

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const std::string& gpus) {
  WEFT_RETURN_IF_ERROR(EnterWorkerSandbox(/*gpu=*/!gpus.empty()));
  if (gpus.empty()) return cpu::MakeBackend();
  WEFT_ASSIGN_OR_RETURN(const std::vector<KnownGpu> known, ParseKnownGpus(gpus));
  return cuda::MakeBackend(known);
}

// Destroys nothing, since a kernel may still be running and only the end of the process stops it.
[[noreturn]] void Exit(ChannelToDaemon& channel, const absl::Status& status) {
  std::fflush(nullptr);
  if (!status.ok()) {
    spdlog::error("{}", status.message());
    channel.Queue(from_worker::Dying{std::string(status.message())});
    // weftd stops reading from a worker that leaves much unread, so keep receiving.
    while (channel.Flush().value_or(false) && channel.Receive().ok()) sched_yield();
  }
  _exit(status.ok() ? 0 : 1);
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  weft::SetUpWorkerHeap();
  CLI::App app("Runs one tenant's plans. weftd starts it.");
  std::string gpus;
  int socket = -1;
  app.add_option("--gpus", gpus, "The GPUs that the device manager found; empty for the CPU");
  app.add_option("--channel", socket, "The descriptor of the socket to weftd")->required();
  CLI11_PARSE(app, argc, argv);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("worker"));

  weft::ChannelToDaemon channel{weft::UniqueFd(socket)};
  const auto backend = weft::MakeBackend(gpus);
  if (!backend.ok()) weft::Exit(channel, backend.status());
  weft::Executor executor(**backend, channel);
  const absl::Status status = weft::Serve(executor, channel, (*backend)->progress_fd());
  if (absl::IsAborted(status)) executor.SendLastPrinted();
  weft::Exit(channel, status);
}
