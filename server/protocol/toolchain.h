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

// What `identify nvrtc` prints ends with this, and then the architectures that it knows, as "75
// 80".
constexpr std::string_view kArchitecturesMark = "\narchitectures: ";

// The assembler would fuse products with sums as it likes, and anew for each entry, so a pass could
// change a result. The FMAs that the PTX spells out stay. Both of CUDA's toolchains take this.
constexpr char kAssemblerFusesNothing[] = "--ptxas-options=--fmad=false";

// Read.
constexpr char kUnitSource[] = "unit.cu";
constexpr char kUnitExpressions[] = "expressions.txt";  // For CUDA: "&kernel", one to a line.
// Written.
constexpr char kUnitBinary[] = "unit.bin";  // A shared library or a cubin.
constexpr char kUnitPtx[] = "unit.ptx";
constexpr char kUnitNames[] = "names.txt";  // The linker's name for each expression.

// Exit codes.
constexpr int kSourceRefused = 1;
constexpr int kToolchainUnusable = 3;

}  // namespace weft
