#include "server/worker/backend/cuda/machine.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "core/graph/error.h"
#include "server/worker/backend/cuda/device/ptx.h"

namespace weft::cuda {
namespace {

absl::StatusOr<Machine::Module> LoadImage(const Gpu& gpu, const char* image) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  char log[4096] = {};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, reinterpret_cast<void*>(sizeof log - 1)};
  CUmodule module = nullptr;
  const absl::Status status =
      WEFT_CU(cuModuleLoadDataEx, &module, image, std::size(options), options, values);
  if (status.ok()) return Machine::Module(module, Destroy());
  return absl::Status(status.code(), absl::StrCat(status.message(), *log ? "\n" : "", log));
}

}  // namespace

absl::Status AsRefusal(const absl::Status& status, std::string_view what) {
  if (!absl::IsInternal(status)) return status;
  return absl::InvalidArgumentError(absl::StrCat(what, ": ", status.message()));
}

absl::StatusOr<std::unique_ptr<Machine>> Machine::Open(std::span<const int> ordinals) {
  auto machine = std::make_unique<Machine>();
  for (const int ordinal : ordinals) {
    std::unique_ptr<Gpu>& gpu = machine->gpus_[ordinal];
    if (gpu == nullptr) {
      WEFT_ASSIGN_OR_RETURN(gpu, Gpu::Open(ordinal));
    }
    machine->devices_.push_back(gpu.get());
  }
  return machine;
}

const Gpu& Machine::At(Place place) const { return *devices_.at(std::max(DeviceIndex(place), 0)); }

absl::StatusOr<std::vector<const Gpu*>> Machine::PeersOf(const Gpu& gpu) const {
  std::vector<const Gpu*> peers;
  for (const auto& [ordinal, other] : gpus_) {
    if (other.get() == &gpu) continue;
    int reaches = 0;
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceCanAccessPeer, &reaches, other->device(), gpu.device()));
    if (reaches) peers.push_back(other.get());
  }
  return peers;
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
