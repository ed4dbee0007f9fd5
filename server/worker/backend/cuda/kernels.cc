#include "server/worker/backend/cuda/kernels.h"

#include <span>
#include <vector>

#include "absl/strings/str_cat.h"

namespace weft::cuda {
namespace {

constexpr Dim3 kLargestGrid = {INT32_MAX, 65535, 65535};
constexpr uint32_t kDeepestBlock = 64;
constexpr uint64_t kLargestPortableCluster = 8;

template <typename... Words>
absl::Status Refuse(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::StatusOr<int> AttributeOf(CUfunction function, CUfunction_attribute attribute) {
  int value = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuFuncGetAttribute, &value, attribute, function));
  return value;
}

absl::Status CheckParameters(CUfunction function, const std::string& name,
                             std::span<const uint32_t> passed) {
  std::vector<size_t> sizes;
  while (true) {
    size_t offset = 0;
    size_t size = 0;
    const CUresult result = driver().cuFuncGetParamInfo(function, sizes.size(), &offset, &size);
    if (result == CUDA_ERROR_INVALID_VALUE) break;
    WEFT_RETURN_IF_ERROR(ToStatus(result, "cuFuncGetParamInfo"));
    sizes.push_back(size);
  }
  if (sizes.size() != passed.size()) {
    return Refuse("kernel \"", name, "\" takes ", sizes.size(), " arguments, but is given ",
                  passed.size());
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == passed[i]) continue;
    return Refuse("argument ", i + 1, " of kernel \"", name, "\" has ", sizes[i],
                  " bytes, but is given ", passed[i]);
  }
  return absl::OkStatus();
}

absl::Status CheckGridAndBlock(CUfunction function, const LaunchShape& shape) {
  WEFT_ASSIGN_OR_RETURN(const int most,
                        AttributeOf(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
  if (shape.block.Volume() == 0 || shape.block.Volume() > most) {
    return Refuse("its block has ", shape.block.Volume(), " threads, but this kernel allows 1 to ",
                  most);
  }
  if (shape.block.z > kDeepestBlock) return Refuse("a block's z is at most ", kDeepestBlock);
  if (shape.grid.x > kLargestGrid.x || shape.grid.y > kLargestGrid.y ||
      shape.grid.z > kLargestGrid.z) {
    return Refuse("a grid is at most [", kLargestGrid.x, ", ", kLargestGrid.y, ", ", kLargestGrid.z,
                  "]");
  }
  return absl::OkStatus();
}

absl::Status AllowSharedMemory(const Gpu& gpu, CUfunction function, uint32_t bytes) {
  WEFT_ASSIGN_OR_RETURN(const int allowed,
                        AttributeOf(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
  if (bytes <= allowed) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const int fixed,
                        AttributeOf(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
  WEFT_ASSIGN_OR_RETURN(const int most,
                        gpu.Attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  if (bytes > most - fixed) {
    return Refuse("it asks for ", bytes, " bytes of shared memory, but this GPU leaves it ",
                  most - fixed);
  }
  return WEFT_CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 bytes);
}

absl::Status CheckResidence(const Gpu& gpu, CUfunction function, const LaunchShape& shape) {
  WEFT_ASSIGN_OR_RETURN(const int supported, gpu.Attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH));
  if (!supported) return Refuse("this GPU has no cooperative launches");
  int blocks = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, function,
                               shape.block.Volume(), shape.shared_bytes));
  WEFT_ASSIGN_OR_RETURN(const int processors,
                        gpu.Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  if (shape.grid.Volume() <= blocks * processors) return absl::OkStatus();
  return Refuse("all ", shape.grid.Volume(),
                " blocks of a cooperative launch must run at once, but this GPU holds ",
                blocks * processors);
}

absl::Status AllowCluster(const Gpu& gpu, CUfunction function, const LaunchShape& shape) {
  WEFT_ASSIGN_OR_RETURN(const int supported, gpu.Attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH));
  if (!supported) return Refuse("this GPU has no clusters");
  const auto& [x, y, z] = shape.cluster;
  if (shape.cluster.Volume() == 0 || shape.grid.x % x || shape.grid.y % y || shape.grid.z % z) {
    return Refuse("its grid must be a multiple of its cluster");
  }
  if (shape.cluster.Volume() > kLargestPortableCluster) {
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuFuncSetAttribute, function,
                                 CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  }
  const CUlaunchConfig config = {shape.grid.x,  shape.grid.y,  shape.grid.z,      shape.block.x,
                                 shape.block.y, shape.block.z, shape.shared_bytes};
  int most = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuOccupancyMaxPotentialClusterSize, &most, function, &config));
  if (shape.cluster.Volume() <= most) return absl::OkStatus();
  return Refuse("its cluster has ", shape.cluster.Volume(), " blocks, but this GPU allows ", most);
}

// A chain's blocks are one cluster, which a small share of a GPU may have no room for.
absl::Status AllowChain(const Gpu& gpu, CUfunction function, LaunchShape shape) {
  shape.cluster = shape.grid;
  const absl::Status status = AllowCluster(gpu, function, shape);
  if (!absl::IsInvalidArgument(status)) return status;
  return Refuse(status.message(), "\n  run the job with --no-pass chain");
}

}  // namespace

Kernels::Kernels(Machine& machine, const Executable& executable)
    : machine_(machine), executable_(executable) {
  for (const Block& block : executable.plan.blocks) {
    for (const Step& step : block.steps) {
      if (const auto* symbol = std::get_if<SymbolStep>(&step.action)) {
        paths_with_symbol_steps_.insert(executable.code[symbol->kernel].cuda.plain.path);
      }
    }
  }
}

absl::StatusOr<CUmodule> Kernels::Module(const KernelCode& code, const std::string& path,
                                         Place place) {
  if (path.empty()) return Refuse("kernel \"", code.name, "\" has no code for the GPU");
  Machine::Module& module = modules_[{path, place}];
  if (module == nullptr) {
    WEFT_ASSIGN_OR_RETURN(
        module, machine_.Load(machine_.At(place), path, paths_with_symbol_steps_.contains(path)));
  }
  return module.get();
}

absl::StatusOr<CUfunction> Kernels::Find(const KernelCode& code, Entry which, Place place) {
  const EntryPoint& entry = code.cuda.*which;
  WEFT_ASSIGN_OR_RETURN(const CUmodule module, Module(code, entry.path, place));
  CUfunction function = nullptr;
  const CUresult result = driver().cuModuleGetFunction(&function, module, entry.symbol.c_str());
  if (result == CUDA_ERROR_NOT_FOUND) {
    return Refuse("its module has no kernel \"", code.name, "\"");
  }
  WEFT_RETURN_IF_ERROR(
      AsRefusal(ToStatus(result, "cuModuleGetFunction"), "the GPU can't load its kernel"));
  if (which == &TargetCode::plain) {
    WEFT_RETURN_IF_ERROR(CheckParameters(function, code.name, code.parameter_bytes));
  }
  return function;
}

absl::StatusOr<CUfunction> Kernels::FunctionFor(const LaunchStep& launch, Place place) {
  const Gpu& gpu = machine_.At(place);
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  const KernelCode& code = executable_.code[launch.kernel];
  const Entry which = launch.stages > 0 ? &TargetCode::chained
                      : launch.rows > 0 ? &TargetCode::batched
                                        : &TargetCode::plain;
  CUfunction& function = functions_[{&(code.cuda.*which), place}];
  if (function == nullptr) {
    WEFT_ASSIGN_OR_RETURN(function, Find(code, which, place));
  }
  const LaunchShape& shape = launch.shape;
  WEFT_RETURN_IF_ERROR(CheckGridAndBlock(function, shape));
  if (shape.shared_bytes > 0) {
    WEFT_RETURN_IF_ERROR(AllowSharedMemory(gpu, function, shape.shared_bytes));
  }
  if (shape.cooperative) WEFT_RETURN_IF_ERROR(CheckResidence(gpu, function, shape));
  if (shape.cluster != Dim3{} && shape.grid.Volume() > 0) {
    WEFT_RETURN_IF_ERROR(AllowCluster(gpu, function, shape));
  }
  if (launch.stages > 1 && shape.grid.Volume() > 1) {
    WEFT_RETURN_IF_ERROR(AllowChain(gpu, function, shape));
  }
  return function;
}

absl::StatusOr<char*> Kernels::VariableFor(const SymbolStep& symbol, Place place) {
  WEFT_RETURN_IF_ERROR(machine_.At(place).MakeCurrent());
  const KernelCode& code = executable_.code[symbol.kernel];
  WEFT_ASSIGN_OR_RETURN(const CUmodule module, Module(code, code.cuda.plain.path, place));
  const std::string& name = code.cuda.symbols.at(symbol.symbol);
  CUdeviceptr address = 0;
  size_t bytes = 0;
  const CUresult result = driver().cuModuleGetGlobal(&address, &bytes, module, name.c_str());
  if (result == CUDA_ERROR_NOT_FOUND) return Refuse("its module has no variable \"", name, "\"");
  WEFT_RETURN_IF_ERROR(ToStatus(result, "cuModuleGetGlobal"));
  const uint64_t needed = executable_.plan.buffers[symbol.from].bytes;
  if (bytes < needed) {
    return Refuse("variable \"", name, "\" has ", bytes, " bytes, but is given ", needed);
  }
  return reinterpret_cast<char*>(address);
}

}  // namespace weft::cuda
