// weft_rings, the Python client's calls over rings. weft_rings.pyi documents each method.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <tuple>

#include "client/python/native/shared_reader.h"
#include "client/transport/ring_client.h"

namespace weft::client {
namespace {

namespace nb = nanobind;

// Python's signal handlers run at least this often while a call waits.
constexpr std::chrono::duration<double> kLongestWait = std::chrono::milliseconds(50);

Deadline After(std::chrono::duration<double> wait) {
  return Deadline::clock::now() + std::chrono::duration_cast<Deadline::duration>(wait);
}

// Lets other Python threads run for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // An interpreter that is exiting ends this thread by unwinding its stack, which would abort
      // the process here. So the thread stays until the process ends.
      while (true) pause();
    }
  }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

// Calls `attempt` with deadlines until it returns true, or a signal handler raises.
void WaitFor(absl::FunctionRef<bool(Deadline)> attempt) {
  while (true) {
    if (const WithoutGil unlocked; attempt(After(kLongestWait))) return;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

std::string_view View(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// A forked child shares its sockets with the parent, so it must not break off their calls.
template <typename T>
class OwnedByProcess {
 public:
  explicit OwnedByProcess(std::unique_ptr<T> owned) : owned_(std::move(owned)) {}
  OwnedByProcess(const OwnedByProcess&) = delete;
  OwnedByProcess& operator=(const OwnedByProcess&) = delete;
  ~OwnedByProcess() {
    if (owned_ && getpid() != owner_) std::ignore = owned_.release();
  }

  T& operator*() const {
    if (!owned_) throw nb::value_error("the call is closed");
    return *owned_;
  }
  void Reset() { owned_.reset(); }

 private:
  std::unique_ptr<T> owned_;
  const pid_t owner_ = getpid();
};

class PythonCall {
 public:
  PythonCall(std::shared_ptr<RingClient> client, std::unique_ptr<RingCall> call)
      : client_(std::move(client)), call_(std::move(call)) {}

  void Post(const nb::bytes& request) { Send(local::kRequest, View(request)); }

  bool Write(const nb::bytes& request) {
    Post(request);
    AwaitSent();
    return !(*call_).stopped() && !(*call_).Arrived();
  }

  void CloseWrites() {
    Send(local::kNoMoreRequests, {});
    AwaitSent();
  }

  std::optional<nb::bytes> Read() {
    RingCall& call = *call_;
    call.Pop();
    WaitFor([&](Deadline deadline) { return call.AwaitResponse(deadline); });
    return Response();
  }

  std::optional<nb::bytes> Status() const {
    const auto& ending = (*call_).ending();
    if (!ending || !ending->has_value()) return std::nullopt;
    return nb::bytes((*ending)->data(), (*ending)->size());
  }

  void Cancel() { (*call_).Cancel(); }

  void Close() {
    reader_.reset();
    call_.Reset();
  }

  void ShareReading() {
    reader_ = std::make_unique<SharedReader>(*call_);
    (*call_).Flush();
  }

  std::optional<nb::bytes> ReadInBackground() {
    SharedReader& reader = Reader();
    {
      const WithoutGil unlocked;
      reader.AwaitInBackground();
    }
    return Response();
  }

  std::optional<nb::bytes> Peek(double seconds) {
    SharedReader& reader = Reader();
    const Deadline deadline = After(std::min(kLongestWait, decltype(kLongestWait)(seconds)));
    if (const WithoutGil unlocked; !reader.AwaitAsWaiter(deadline)) return std::nullopt;
    return Response();
  }

  bool Accept() { return Reader().Accept(); }
  void Skip() { Reader().Skip(); }

 private:
  void Send(local::CallFrame kind, std::string_view payload) {
    (*call_).Send(kind, [&](std::string& bytes) { bytes += payload; });
  }

  void AwaitSent() {
    RingCall& call = *call_;
    WaitFor([&](Deadline deadline) { return call.AwaitSent(deadline); });
  }

  std::optional<nb::bytes> Response() const {
    const std::optional<std::string_view>& response = (*call_).response();
    if (!response) return std::nullopt;
    return nb::bytes(response->data(), response->size());
  }

  SharedReader& Reader() const {
    if (!reader_) throw nb::value_error("the call's reading is not shared");
    return *reader_;
  }

  const std::shared_ptr<RingClient> client_;
  OwnedByProcess<RingCall> call_;
  std::unique_ptr<SharedReader> reader_;
};

class PythonClient {
 public:
  PythonClient(const nb::bytes& side_socket, std::string_view token)
      : client_(std::make_shared<RingClient>(std::string(View(side_socket)), token)) {}

  std::unique_ptr<PythonCall> Start(std::string_view method) {
    const WithoutGil unlocked;
    std::unique_ptr<RingCall> call = client_->Start(method);
    return call ? std::make_unique<PythonCall>(client_, std::move(call)) : nullptr;
  }

  void Close() { client_->Close(); }

 private:
  const std::shared_ptr<RingClient> client_;
};

}  // namespace

NB_MODULE(weft_rings, module) {
  // Daemon threads still hold calls when the interpreter exits.
  nb::set_leak_warnings(false);
  nb::class_<PythonCall>(module, "Call")
      .def("post", &PythonCall::Post)
      .def("write", &PythonCall::Write)
      .def("close_writes", &PythonCall::CloseWrites)
      .def("read", &PythonCall::Read)
      .def("status", &PythonCall::Status)
      .def("cancel", &PythonCall::Cancel)
      .def("close", &PythonCall::Close)
      .def("share_reading", &PythonCall::ShareReading)
      .def("read_in_background", &PythonCall::ReadInBackground)
      .def("peek", &PythonCall::Peek)
      .def("accept", &PythonCall::Accept)
      .def("skip", &PythonCall::Skip)
      .def("leave", [](PythonCall&) { SharedReader::Leave(); });
  module.def("give_way", &SharedReader::GiveWay);
  nb::class_<PythonClient>(module, "Client")
      .def(nb::init<const nb::bytes&, std::string_view>())
      .def("start", &PythonClient::Start)
      .def("close", &PythonClient::Close);
}

}  // namespace weft::client
