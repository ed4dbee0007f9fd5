// What weftd and weft-compile tell each other about PTX, in the files that toolchain.h names. Only
// weft-compile reads PTX itself.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/footprint/polytope.h"
#include "core/graph/kernel.h"
#include "core/graph/summary.h"

namespace weft {

// The kernels and variables of a module of PTX.
struct PtxSymbols {
  struct Variable {
    std::string name;
    uint64_t bytes = 0;
  };

  std::vector<std::string> kernels;
  std::vector<Variable> variables;
};

// Asks for a kernel's *variants*: the forms in which it can share a launch.
struct VariantRequest {
  std::string entry;
  std::string prefix;  // For the names that its variants declare.
  std::vector<uint32_t>
      parameter_bytes;  // As its tasks pass them. It has no variants unless these fit.
  bool wants_batched = false;
  bool has_changing_constants = false;  // A task may set its module's __constant__ variables.
};

inline std::string BatchedName(std::string_view prefix) { return std::string(prefix) + "batched"; }

// A kernel as a piece of a chained entry; see server/compiler/rewrite/stage.h.
struct StageCode {
  // PTX for a function's body, where the registers of rewrite/relocate.h are set, with 8 words.
  std::string body;
  std::string declarations;            // Of the functions and variables that it uses.
  std::vector<std::string> externals;  // The same for those of CUDA's runtime, which pieces share.
  uint32_t shared_bytes = 0;           // Static.
  uint32_t max_threads = 0;
  std::optional<Dim3> required_block;
  bool may_loop = false;  // As KernelFacts has it.
  bool loops_or_calls = false;
};

// The answer to one VariantRequest.
struct Variants {
  std::optional<StageCode> stage;
  uint32_t max_batched_threads = 0;  // 0 if there is no batched entry.
};

// Asks for a kernel's Reading.
struct SummaryRequest {
  std::string entry;
  std::optional<uint32_t> indices;  // Set if the entry is a for_each's probe.
};

struct Reading {
  struct Parameter {
    uint32_t bytes = 0;
    std::optional<DType> dtype;  // Unless PTX gives it only a size.
  };

  Summary summary;
  std::vector<Parameter> parameters;
};

// Asks for a copy of a kernel with what its tasks need: checks, atomic updates and conversions.
struct InstrumentRequest {
  std::string entry;
  std::string name;               // The copy's. If it is the entry's own, that is kept as it is.
  std::vector<Pointer> pointers;  // Their positions count from the entry's first parameter.
  std::vector<Conversion> conversions;
  bool has_checks = false;
};

struct InstrumentRefusal {
  uint32_t request = 0;
  std::optional<uint32_t> pointer;  // One whose updates had to be made atomic, and couldn't be.
};

// Asks for a kernel as a function of CUDA C++; see server/compiler/lift/lift.h.
struct LiftRequest {
  // One of the launches that the function is called for.
  struct Setting {
    std::vector<std::optional<int64_t>> words;  // Those that are known.
    std::array<std::optional<int64_t>, 3> grid;
    std::array<int64_t, 6> least{};  // Of each variable.
    std::array<int64_t, 6> most{};

    auto operator<=>(const Setting&) const = default;
  };

  uint32_t module = 0;  // In LiftRequests.
  std::string entry;
  std::string name;
  std::string prefix;              // For what it declares in PTX, which other lifts of it share.
  uint32_t words = 0;              // Of its arguments, without a probe's indices.
  std::vector<uint32_t> pointers;  // Those of them that point at operands, in order.
  uint32_t unrolled_instructions = 0;
  // The function runs so many threads, whose places differ only in one dimension.
  uint32_t items = 1;
  uint32_t item_dimension = 0;
  uint32_t item_stride = 0;
  // Their places as forms of six variables. A probe's threads are its indices, less their
  // beginnings, the last one first.
  std::array<LinearForm, 3> threads;
  std::array<LinearForm, 3> blocks;
  Dim3 block;
  // The variables after those six stand for these words, which differ between the settings.
  std::vector<uint32_t> changing_words;
  std::vector<Setting> settings;  // With none, nothing is known.

  bool operator==(const LiftRequest&) const = default;
};

struct LiftRequests {
  std::vector<std::string> modules;
  std::vector<LiftRequest> kernels;
};

struct Lifted {
  std::string function;
  std::string declarations;            // In PTX, of the functions and variables that it uses.
  std::vector<std::string> externals;  // The same for those of CUDA's runtime.
};

// Asks for an entry's loads from some of its arrays to go through the read-only cache.
struct ReadOnlyRequest {
  std::string entry;
  std::vector<uint32_t> read_only;  // These are numbers of parameters, in order.
  std::vector<uint32_t> written;
};

// Asks for a shared library in which the CPU can run some kernels of a module of PTX.
struct CpuRequest {
  struct Kernel {
    std::string name;  // The user's, for errors.
    std::string entry;
    std::string exported;      // The name of its cpu::Entry.
    uint32_t loop_pieces = 0;  // As cpu::Entry has it.
    // If set, the kernel is refused unless its parameters have these sizes.
    std::optional<std::vector<uint32_t>> parameter_bytes;
    // Each of the module's variables here gets an exported pointer, of the second name.
    std::vector<std::pair<std::string, std::string>> variables;
  };

  std::vector<Kernel> kernels;
};

struct CpuRefusal {
  uint32_t kernel = 0;  // Its position in the request.
  std::string problem;
};

}  // namespace weft
