// What weftd and weft-compile agree on.
//
//   weft-compile identify TOOLCHAIN           prints all that its output depends on
//   weft-compile build TOOLCHAIN [FLAG]...    compiles in the working directory, printing its log
#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

enum class Toolchain : uint8_t { kHost, kNvrtc, kNvcc };
constexpr std::string_view kToolchainNames[] = {"host", "nvrtc", "nvcc"};

// The output of `identify nvrtc` ends with this mark and a list of architectures, such as "75 80".
constexpr std::string_view kArchitecturesMark = "\narchitectures: ";

// By default the assembler fuses products with sums differently in each entry, so an optimisation
// pass could change a result. Explicit FMAs in the PTX stay. NVRTC and nvcc both take this flag.
constexpr char kAssemblerFusesNothing[] = "--ptxas-options=--fmad=false";

// The files that `build` reads.
constexpr char kUnitSource[] = "unit.cu";
constexpr char kUnitExpressions[] = "expressions.txt";  // For CUDA: "&kernel", one to a line.
// The files that `build` writes.
constexpr char kUnitBinary[] = "unit.bin";  // A shared library or a cubin.
constexpr char kUnitPtx[] = "unit.ptx";
constexpr char kUnitNames[] = "names.txt";  // The linker's name for each expression.

// Exit codes.
constexpr int kSourceRefused = 1;
constexpr int kToolchainUnusable = 3;

}  // namespace weft
