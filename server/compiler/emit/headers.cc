#include "server/compiler/emit/headers.h"

#include <algorithm>

#include "absl/container/btree_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace weft {
namespace {

// Each list is of words with spaces between them. A word that ends with '*' is a prefix.
bool Matches(std::string_view list, std::string_view name) {
  const auto words = absl::StrSplit(list, ' ');
  return std::any_of(words.begin(), words.end(), [&](std::string_view word) {
    return word.ends_with('*') ? name.starts_with(word.substr(0, word.size() - 1)) : name == word;
  });
}

bool MatchesAny(std::string_view list, const Names& names) {
  const auto words = absl::StrSplit(list, ' ');
  return std::any_of(words.begin(), words.end(), [&](std::string_view word) {
    const auto first = names.lower_bound(word.substr(0, word.find('*')));
    return first != names.end() && Matches(word, *first);
  });
}

constexpr const char* kReal = nullptr;
constexpr const char* kNothing = "";
constexpr const char* kRefused = "!";

struct Row {
  std::string_view headers;
  // For each toolchain, one of the three constants above, or the prelude that stands in.
  const char* host;
  const char* nvrtc;
  std::string_view needed_by;  // If the code has none of these names, the header is left out.
  std::string_view library = "this part of CUDA";
  bool is_hosts = false;  // Host code gets the real header.
};

constexpr std::string_view kCcclNames = "cub thrust cuda";

// The first row that matches counts.
constexpr Row kRows[] = {
    // The preludes have what device code can use of these.
    {"cuda.h cuda_runtime.h cuda_runtime_api.h cuda_device_runtime_api.h device_*"
     " math_functions.h vector_functions.h vector_types.h builtin_types.h driver_types.h",
     kNothing, kNothing},
    {"assert.h cassert stddef.h cstddef stdio.h cstdio stdlib.h string.h cstring", kReal, kNothing},
    {.headers = "math.h", .host = "math.h", .nvrtc = "math.h", .is_hosts = true},
    {.headers = "cmath", .host = "std_math.h", .nvrtc = "std_math.h", .is_hosts = true},
    {"cstdlib", kReal, "std_math.h"},
    {"stdint.h cstdint inttypes.h cinttypes", kReal, "standard.h"},
    {"float.h cfloat limits.h climits", kReal, "constants.h"},

    // The device's libraries.
    {"cuda_fp16.h cuda_bf16.h", "cpu/half.h", kReal},
    {"cuComplex.h", "cpu/cu_complex.h", kReal},
    {"math_constants.h", "cpu/math_constants.h", kReal},
    {"cooperative_groups.h cooperative_groups/reduce.h cooperative_groups/scan.h",
     "cpu/cooperative_groups.h", kReal},
    {"cooperative_groups/*", kRefused, kReal, "cooperative_groups"},
    {"cub/cub.cuh cub/device/*", kRefused, "cuda/cub.h", kCcclNames, "CUB"},
    {"cub/*", kRefused, kReal, kCcclNames, "CUB"},
    {"thrust/complex.h thrust/pair.h thrust/tuple.h thrust/functional.h thrust/swap.h"
     " thrust/iterator/*",
     kRefused, kReal, kCcclNames, "Thrust"},
    {"cuda/*", kRefused, kReal, kCcclNames, "libcu++"},
    {"mma.h", kRefused, kReal, "nvcuda", "tensor core code"},
    {"curand_*", kRefused, kReal, "curand*", "cuRAND"},
    {"cuda_profiler_api.h cuda_occupancy.h cuda_gl_* cuda_egl_* cuda_d3d* cuda_vdpau_* cudaGL* "
     "cudaEGL* cudaD3D*",
     kNothing, kNothing},
    {"cuda_* sm_* nv/* crt/* texture_* surface_*", kRefused, kReal},

    // The host's libraries. Kernels use no more of them than their complex types.
    {"cufft* cublas* cusparse* cusolver*", "library_types.h", "library_types.h",
     "cufft* cuComplex cuFloatComplex cuDoubleComplex make_cu* cuC*"},
    {"thrust/* curand.h cudnn* cupti* cufile* cudaProfiler.h nccl* npp* nvml.h nvrtc.h nvjpeg.h"
     " nvToolsExt* nvtx3/*",
     kNothing, kNothing},
    {.headers = "omp.h mpi.h pthread.h semaphore.h sched.h unistd.h getopt.h fcntl.h time.h ctype.h"
                " errno.h signal.h stdarg.h stdbool.h strings.h memory.h malloc.h dirent.h dlfcn.h"
                " libgen.h locale.h fenv.h wchar.h complex.h windows.h conio.h io.h sys/* linux/*"
                " bits/* GL/*",
     .host = kNothing,
     .nvrtc = kNothing,
     .is_hosts = true},
};

// Device code has these names of namespace std. On a GPU they are libcu++'s.
constexpr std::pair<std::string_view, std::string_view> kStandardHeaders[] = {
    {"limits", "numeric_limits"},
    {"array", "array"},
    {"complex", "complex"},
    {"tuple", "tuple make_tuple tie get tuple_size tuple_element"},
    {"utility",
     "pair make_pair swap declval exchange integer_sequence index_sequence make_index_sequence"},
    {"type_traits",
     "is_* enable_if* conditional* remove_* add_* make_signed* make_unsigned* decay* common_type*"
     " integral_constant bool_constant true_type false_type void_t underlying_type*"},
};

std::string StandIn(const Row& row, std::string_view header, Toolchain toolchain) {
  const std::string_view prelude = toolchain == Toolchain::kHost ? row.host : row.nvrtc;
  if (prelude == kRefused) {
    return absl::StrCat("error the CPU cannot run ", row.library, " (", header, ")");
  }
  return prelude.empty() ? "" : absl::StrCat("include \"server/compiler/prelude/", prelude, "\"");
}

}  // namespace

ForeignHeader TreatForeignHeader(const Token& include, Toolchain toolchain,
                                 const DeviceCode& code) {
  const std::string_view header = include.header();
  if (header.starts_with('/') || header.contains("..")) {
    return {
        absl::StrCat("error the header <", header, "> is not among those sent with the module")};
  }
  if (toolchain == Toolchain::kNvcc) return {};
  const auto row = std::ranges::find_if(kRows, [&](auto& r) { return Matches(r.headers, header); });
  if (code.is_whole && (row == std::end(kRows) || row->is_hosts)) return {};
  if (row == std::end(kRows)) {
    const bool is_standard = !header.contains('.') && !header.contains('/');
    if (is_standard) return {""};
    // A name in quotes is the user's own file, which should have been sent.
    if (include.text.starts_with('"') || code.tests_unset_macro) return {};
    return {"", /*is_unknown=*/true};
  }
  if (!row->needed_by.empty() && !MatchesAny(row->needed_by, code.names)) return {""};
  if ((toolchain == Toolchain::kHost ? row->host : row->nvrtc) == kReal) return {};
  return {StandIn(*row, header, toolchain)};
}

std::string StandardLibraryFor(const DeviceCode& code, Toolchain toolchain) {
  const Names& names = code.names;
  const bool uses_directive = names.contains(kUsingNamespaceStd);
  if (toolchain == Toolchain::kNvcc || (!names.contains("std") && !uses_directive)) return "";
  const bool on_cpu = toolchain == Toolchain::kHost;
  absl::btree_set<std::string> includes;
  absl::btree_set<std::string> declarations;
  for (std::string_view name : names) {
    // Without its namespace, any other of these names is more likely the code's own.
    if (!name.starts_with("std::") && !(uses_directive && name == "numeric_limits")) continue;
    if (name.starts_with("std::")) name.remove_prefix(5);
    if (Matches("min max clamp", name)) {
      includes.insert(IncludePrelude(on_cpu ? "<algorithm>" : "cuda/std_algorithm.h"));
    }
    if (on_cpu && Matches("move forward initializer_list", name)) {
      includes.insert(IncludePrelude("<utility>"));
    }
    for (const auto& [header, members] : kStandardHeaders) {
      if (!Matches(members, name)) continue;
      includes.insert(IncludePrelude(absl::StrCat(on_cpu ? "<" : "<cuda/std/", header, ">")));
      if (!on_cpu) declarations.insert(absl::StrCat("using ::cuda::std::", name, "; "));
    }
  }
  std::string source;
  for (const std::string& include : includes) source += include;
  absl::StrAppend(&source, IncludePrelude(code.is_whole ? "<cmath>" : "std_math.h"),
                  "namespace std { ");
  for (const std::string& declaration : declarations) source += declaration;
  source += "}\n";
  return !on_cpu && names.contains("std::complex") ? source + IncludePrelude("cuda/std_complex.h")
                                                   : source;
}

std::string IncludePrelude(std::string_view name) {
  return name.starts_with('<') ? absl::StrCat("#include ", name, "\n")
                               : absl::StrCat("#include \"server/compiler/prelude/", name, "\"\n");
}

}  // namespace weft
