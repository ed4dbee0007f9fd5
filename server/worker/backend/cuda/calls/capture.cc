// Calls a tenant's host function, and records what it launches.

#include "weft/capture.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/graph/error.h"
#include "server/worker/backend/cuda/calls/calls.h"

namespace weft::cuda {
namespace {

static_assert(WEFT_BOOL == std::to_underlying(DType::kBool) &&
              WEFT_STRUCT == std::to_underlying(DType::kStruct) &&
              std::extent_v<decltype(WeftArgument::shape)> == kMaxCapturedRank);

// The error text that the function returned or threw, if any.
std::string ComplaintOf(absl::FunctionRef<const char*()> function) {
  try {
    const char* text = function();
    return text == nullptr ? "" : absl::StrCat("failed: ", text);
  } catch (const std::exception& error) {
    return absl::StrCat("threw: ", error.what());
  } catch (...) {
    return "threw an exception";
  }
}

// Serves a function's nth request with the same block each time, so that recording a step again
// takes no more memory.
class Scratch {
 public:
  explicit Scratch(const Gpu& gpu) : gpu_(gpu) {}

  void Restart() {
    requests_ = 0;
    status_ = absl::OkStatus();
  }
  const absl::Status& status() const { return status_; }

  void* Take(size_t bytes) {
    if (requests_ == blocks_.size()) blocks_.emplace_back();
    Block& block = blocks_[requests_++];
    if (block.memory && block.bytes >= bytes) return block.memory.get();
    // A null pointer would make CUB measure instead of launch, so even 0 bytes get an address.
    bytes = std::max<size_t>({bytes, 2 * block.bytes, 1});
    absl::StatusOr<DeviceMemory> memory = Allocate(bytes);
    status_.Update(memory.status());
    if (!memory.ok()) return nullptr;
    if (block.memory) outgrown_.push_back(std::move(block.memory));
    block = {*std::move(memory), bytes};
    return block.memory.get();
  }

 private:
  struct Block {
    DeviceMemory memory;
    size_t bytes = 0;
  };

  // Strict capture forbids allocation, since the function would leak it, so relax the mode here.
  absl::StatusOr<DeviceMemory> Allocate(size_t bytes) const {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuThreadExchangeStreamCaptureMode, &mode));
    absl::StatusOr<DeviceMemory> memory = AllocateOnDevice(gpu_, bytes);
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuThreadExchangeStreamCaptureMode, &mode));
    if (!absl::IsResourceExhausted(memory.status())) return memory;
    return absl::ResourceExhaustedError(
        absl::StrCat("the GPU has no room for ", bytes, " bytes of scratch memory"));
  }

  const Gpu& gpu_;
  std::vector<Block> blocks_;
  std::vector<DeviceMemory> outgrown_;  // A graph that still runs may use these.
  size_t requests_ = 0;
  absl::Status status_;
};

struct CaptureWithScratch : WeftCapture {
  Scratch* owner;
};

// Adds the whole graph to what the stream has captured.
absl::Status Append(CUstream stream, CUgraph child) {
  CUstreamCaptureStatus status{};
  CUgraph graph = nullptr;
  const CUgraphNode* leaves = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  WEFT_RETURN_IF_ERROR(
      WEFT_CU(cuStreamGetCaptureInfo, stream, &status, nullptr, &graph, &leaves, &edges, &count));
  CUgraphNodeParams parameters{.type = CU_GRAPH_NODE_TYPE_GRAPH};
  parameters.graph.graph = child;
  CUgraphNode node = nullptr;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphAddNode, &node, graph, leaves, edges, count, &parameters));
  return WEFT_CU(cuStreamUpdateCaptureDependencies, stream, &node, nullptr, 1,
                 CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

class Capture final : public Recorder {
 public:
  Capture(const Gpu& gpu, const CaptureStep& step, const KernelCode& code)
      : gpu_(gpu), step_(step), entry_(code.cuda.plain), scratch_(gpu) {}

  absl::Status Load() {
    // The library is never closed: its CUDA runtime has registered kernels and exit handlers.
    void* library = dlopen(entry_.path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      return Refuse(absl::StrCat("is in a library that won't load: ", dlerror()),
                    "what it links to must be installed where the daemon runs");
    }
    function_ = reinterpret_cast<WeftCaptureFunction*>(dlsym(library, entry_.symbol.c_str()));
    if (function_ == nullptr) return Refuse("is not in its library", "declare it extern \"C\"");
    forget_error_ = reinterpret_cast<void (*)()>(dlsym(library, "weft_forget_error"));

    static auto& ready = *new absl::flat_hash_set<std::pair<void*, CUcontext>>;
    const auto set_up = reinterpret_cast<decltype(&weft_set_up)>(dlsym(library, "weft_set_up"));
    if (set_up == nullptr || ready.contains({library, gpu_.context()})) return absl::OkStatus();
    const std::string complaint = ComplaintOf(set_up);
    if (!complaint.empty()) return absl::FailedPreconditionError("weft_set_up " + complaint);
    ready.emplace(library, gpu_.context());
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    WEFT_ASSIGN_OR_RETURN(const Owned<CUgraph> graph, CaptureStrictly(operands.arguments));
    size_t count = 0;
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphGetNodes, graph.get(), nullptr, &count));
    if (count == 0) return absl::OkStatus();
    std::vector<CUgraphNode> nodes(count);
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphGetNodes, graph.get(), nodes.data(), &count));
    for (CUgraphNode node : nodes) WEFT_RETURN_IF_ERROR(CheckKind(node));
    return Append(stream, graph.get());
  }

 private:
  absl::Status Refuse(std::string_view problem, std::string_view advice = "") const {
    return MakeError(absl::StatusCode::kFailedPrecondition, {},
                     absl::StrCat(entry_.symbol, " ", problem), advice);
  }

  std::vector<WeftArgument> Describe(std::string_view bytes) const {
    std::vector<WeftArgument> arguments;
    for (const CaptureArgument& declared : step_.signature) {
      WeftArgument argument{.dtype = static_cast<WeftDType>(declared.dtype),
                            .rank = static_cast<int32_t>(declared.shape.size()),
                            .count = ElementCount(declared.shape)};
      std::ranges::copy(declared.shape, argument.shape);
      if (declared.is_data) {
        std::memcpy(&argument.data, bytes.data() + declared.at, sizeof argument.data);
      } else {
        argument.value = bytes.data() + declared.at;
        argument.value_bytes = declared.bytes;
      }
      arguments.push_back(argument);
    }
    return arguments;
  }

  // On the worker's own stream, an allocation or a launch on the default stream would take place
  // now, once, and unnoticed. CUDA reports them on a blocking stream in thread-local mode.
  absl::StatusOr<Owned<CUgraph>> CaptureStrictly(std::string_view argument_bytes) {
    CUstream stream = nullptr;
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuStreamCreate, &stream, CU_STREAM_DEFAULT));
    const Owned<CUstream> owned_stream(stream);
    const std::vector<WeftArgument> arguments = Describe(argument_bytes);
    const auto take = [](const WeftCapture* capture, size_t bytes) {
      return static_cast<const CaptureWithScratch*>(capture)->owner->Take(bytes);
    };
    const CaptureWithScratch capture{{stream, arguments.data(), arguments.size(), take}, &scratch_};
    scratch_.Restart();
    if (forget_error_ != nullptr) forget_error_();

    WEFT_RETURN_IF_ERROR(
        WEFT_CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    const std::string complaint = ComplaintOf([&] { return function_(&capture); });
    CUgraph captured = nullptr;
    const CUresult ended = driver().cuStreamEndCapture(stream, &captured);
    Owned<CUgraph> graph(captured);
    WEFT_RETURN_IF_ERROR(gpu_.MakeCurrent());

    WEFT_RETURN_IF_ERROR(scratch_.status());
    if (ended == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) {
      return Refuse(
          absl::StrCat("made a call that can't be captured", complaint.empty() ? "" : ", and ",
                       complaint),
          "it may not synchronise, allocate or use the default stream: launch on capture->stream, "
          "take memory from capture->scratch, and make handles in weft_set_up");
    }
    if (!complaint.empty()) return Refuse(complaint);
    if (ended == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
      return Refuse("forked a stream and never joined it",
                    "record an event on that stream, and have capture->stream wait for it");
    }
    WEFT_RETURN_IF_ERROR(ToStatus(ended, "cuStreamEndCapture"));
    return graph;
  }

  // The same rule holds everywhere, so that a function that works also works inside a loop.
  absl::Status CheckKind(CUgraphNode node) const {
    CUgraphNodeType type{};
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphNodeGetType, node, &type));
    switch (type) {
      case CU_GRAPH_NODE_TYPE_KERNEL:
      case CU_GRAPH_NODE_TYPE_MEMCPY:
      case CU_GRAPH_NODE_TYPE_MEMSET:
      case CU_GRAPH_NODE_TYPE_GRAPH:
      case CU_GRAPH_NODE_TYPE_EMPTY:
        return absl::OkStatus();
      case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return Refuse("allocates on its stream, which can't be captured",
                      "take memory from capture->scratch; give cuBLAS some by cublasSetWorkspace");
      default:
        return Refuse("has a host callback, external event or condition, which can't be captured",
                      "keep to kernels, copies and memsets");
    }
  }

  const Gpu& gpu_;
  const CaptureStep& step_;
  const EntryPoint& entry_;
  Scratch scratch_;
  WeftCaptureFunction* function_ = nullptr;
  void (*forget_error_)() = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Recorder>> MakeRecorder(const Gpu& gpu, const CaptureStep& step,
                                                       const KernelCode& code) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  auto capture = std::make_unique<Capture>(gpu, step, code);
  WEFT_RETURN_IF_ERROR(capture->Load());
  return capture;
}

}  // namespace weft::cuda
