// Describes compiled kernels: the compiler produces these structs, and a worker loads their files.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/graph/ids.h"
#include "core/graph/kernel.h"

namespace weft {

// Where a worker finds one entry point.
struct EntryPoint {
  std::string path;  // A cubin, PTX or a shared library in the compile cache; empty for none.
  std::string symbol;
};

// A kernel, compiled for one kind of place.
struct TargetCode {
  EntryPoint plain;
  EntryPoint batched;
  // The linker's names for GlobalKernel::symbols, which are in the plain entry's file.
  std::vector<std::string> symbols;
  EntryPoint chained;  // Shared by the kernel's group. The CPU uses the plain entry instead.
};

struct KernelCode {
  std::string name;  // For errors.
  TargetCode cpu;    // For the host and for cpu devices.
  TargetCode cuda;   // A capture function's library is here too.
  // The size of each parameter of the plain entry, as the tasks pass it. For PTX and cubins only
  // the worker can check this against the kernel.
  std::vector<uint32_t> parameter_bytes;
};

struct CompiledGraph {
  IdVector<KernelId, KernelCode> code;
  IdVector<KernelId, KernelFacts> facts;
  IdVector<KernelId, EntryPoint>
      ptx;                        // What a __global__ function's code for the devices came from.
  uint32_t kernels_compiled = 0;  // How many kernels were not in the cache.
  // The cache keeps the files that `code` names for as long as these live.
  std::vector<std::shared_ptr<const std::string>> files;
};

}  // namespace weft
