#include "server/worker/backend/cuda/machine.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "core/graph/error.h"
#include "server/worker/backend/cuda/device/ptx.h"

namespace weft::cuda {
namespace {

// The driver unloads a module from the current context.
struct Unload {
  void operator()(CUmodule module) const {
    const absl::Status pushed = WEFT_CU(cuCtxPushCurrent, context);
    if (!pushed.ok()) return LogIfFailed(pushed);
    LogIfFailed(WEFT_CU(cuModuleUnload, module));
    CUcontext popped = nullptr;
    LogIfFailed(WEFT_CU(cuCtxPopCurrent, &popped));
  }
  CUcontext context;
};

absl::StatusOr<Machine::Module> LoadImage(const Gpu& gpu, const char* image) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  char log[4096] = {};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, reinterpret_cast<void*>(sizeof log - 1)};
  CUmodule module = nullptr;
  const absl::Status status =
      WEFT_CU(cuModuleLoadDataEx, &module, image, std::size(options), options, values);
  if (status.ok()) return Machine::Module(module, Unload{gpu.context()});
  return absl::Status(status.code(), absl::StrCat(status.message(), *log ? "\n" : "", log));
}

}  // namespace

absl::Status AsRefusal(const absl::Status& status, std::string_view what) {
  if (!absl::IsInternal(status)) return status;
  return absl::InvalidArgumentError(absl::StrCat(what, ": ", status.message()));
}

absl::StatusOr<std::unique_ptr<Machine>> Machine::Open(std::span<const KnownGpu> known) {
  auto machine = std::make_unique<Machine>();
  WEFT_ASSIGN_OR_RETURN(machine->devices_, ReopenGpus(known));
  machine->for_host_ = std::ranges::find_if(machine->devices_, &Gpu::context)->get();
  for (const KnownGpu& one : known) {
    std::vector<const Gpu*>& peers = machine->peers_.emplace_back();
    for (size_t index = 0; index < known.size(); ++index) {
      const Gpu* other = machine->devices_[index].get();
      if ((one.peers >> index & 1) != 0 && other->context() != nullptr) peers.push_back(other);
    }
  }
  return machine;
}

const Gpu& Machine::At(Place place) const {
  return place == Place::kHost ? *for_host_ : *devices_.at(DeviceIndex(place));
}

bool Machine::CopiesDirectly(Place from, Place to) const {
  return from == Place::kHost || to == Place::kHost || &At(from) == &At(to) ||
         (std::ranges::contains(PeersOf(from), &At(to)) &&
          std::ranges::contains(PeersOf(to), &At(from)));
}

absl::StatusOr<Machine::Module> Machine::Load(const Gpu& gpu, const std::string& path,
                                              bool own_variables) {
  if (const auto found = modules_.find({&gpu, path}); !own_variables && found != modules_.end()) {
    if (Module module = found->second.lock()) return module;
  }
  std::ostringstream image;
  if (!(image << std::ifstream(path, std::ios::binary).rdbuf())) {
    return absl::InvalidArgumentError(absl::StrCat("can't read its compiled code in ", path));
  }
  absl::StatusOr<Module> module = LoadImage(gpu, image.str().c_str());
  if (!module.ok()) return AsRefusal(module.status(), "the GPU can't load its module");
  std::erase_if(modules_, [](const auto& entry) { return entry.second.expired(); });
  if (!own_variables) modules_[{&gpu, path}] = *module;
  return module;
}

absl::StatusOr<CUfunction> Machine::BuiltIn(const Gpu& gpu, std::string_view module,
                                            const char* name) {
  const std::string file = absl::StrCat(module, ".ptx");
  Module& loaded = built_in_[{&gpu, file}];
  if (loaded == nullptr) {
    const auto ptx = std::ranges::find(BuiltInPtx(), file, &EmbeddedFile::name);
    WEFT_ASSIGN_OR_RETURN(loaded, LoadImage(gpu, ptx->content.data()));
  }
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  CUfunction function = nullptr;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuModuleGetFunction, &function, loaded.get(), name));
  return function;
}

absl::StatusOr<CUstream> Machine::CaptureStream(const Gpu& gpu) {
  Owned<CUstream>& stream = capture_streams_[&gpu];
  if (stream == nullptr) {
    WEFT_ASSIGN_OR_RETURN(stream, MakeStream(gpu));
  }
  return stream.get();
}

}  // namespace weft::cuda
