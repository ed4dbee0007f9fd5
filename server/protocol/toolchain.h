// What weftd and weft-compile agree on.
//
//   weft-compile identify TOOLCHAIN           prints all that its output depends on
//   weft-compile build TOOLCHAIN [FLAG]...    compiles in the working directory, printing its log
//   weft-compile rewrite nvrtc [-arch=sm_N]   answers kUnitRequests about kUnitPtx; with the flag,
//                                             kUnitBinary and kUnitPtx get the batched entries
//   weft-compile summarise nvrtc              answers kUnitRequests with summaries of kUnitPtx
//   weft-compile lift nvrtc                   answers kUnitRequests with kernels as C++
//   weft-compile finish nvrtc [FLAG]...       marks the loads of kUnitPtx that kUnitRequests says
//                                             are read-only; with flags, it assembles kUnitBinary
//   weft-compile instrument nvrtc [FLAG]...   adds to kUnitPtx the kernels that kUnitRequests asks
//                                             for; with flags, it assembles them as kUnitBinary
//   weft-compile translate host [FLAG]...     makes kUnitBinary, for the CPU, of the kernels of
//                                             kUnitPtx that kUnitRequests names
//
// The toolchain `ptx` compiles nothing. It pins the arithmetic of kUnitPtx, and lists its symbols.
// `build host` is only for a task on the host that uses host code, and so has no PTX.
#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

enum class Toolchain : uint8_t { kHost, kNvrtc, kNvcc, kPtx };
constexpr std::string_view kToolchainNames[] = {"host", "nvrtc", "nvcc", "ptx"};

// The output of `identify nvrtc` ends with this mark and a list of architectures, such as "75 80".
constexpr std::string_view kArchitecturesMark = "\narchitectures: ";

// Without this flag, GCC 13 and later take exponential time on a loop that NVRTC has unrolled to
// a long chain of products. Earlier ones refuse it. The output of `identify host` ends with it if
// the compiler takes it.
constexpr char kLimitRangeAnalysis[] = "--param=ranger-recompute-depth=1";

// By default the assembler fuses products with sums differently in each entry, so an optimisation
// pass could change a result. Explicit FMAs in the PTX stay. NVRTC and nvcc both take this flag.
constexpr char kAssemblerFusesNothing[] = "--ptxas-options=--fmad=false";

// With this flag among its others, `build` makes only PTX.
constexpr std::string_view kVirtualArchitecture = "-arch=compute_";

// The files that the commands read.
constexpr char kUnitSource[] = "unit.cu";
constexpr char kUnitExpressions[] = "expressions.txt";  // For CUDA: "&kernel", one to a line.
constexpr char kUnitRequests[] = "requests.bin";        // See compiler_messages.h.
// The files that they write.
constexpr char kUnitBinary[] = "unit.bin";    // A shared library or a cubin.
constexpr char kUnitPtx[] = "unit.ptx";       // Its arithmetic is pinned.
constexpr char kUnitAnswer[] = "answer.bin";  // See compiler_messages.h.
constexpr char kUnitNames[] = "names.txt";    // The linker's name for each expression.

// Whether a variable is one that the compiler or a prelude made, such as a string's text. Each file
// may have a copy of its own.
inline bool IsCompilersVariable(std::string_view name) {
  return name.starts_with("$str") || name.starts_with("__unnamed_") ||
         name.starts_with("__cudart_") || name.starts_with("__const_$") ||
         name.starts_with(".nv.") || name.starts_with("__nv_") ||
         name.contains("weft_device_locks");
}

// Exit codes.
constexpr int kSourceRefused = 1;
constexpr int kToolchainUnusable = 3;

}  // namespace weft
