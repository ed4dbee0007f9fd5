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

struct Row {
  std::string_view headers;
  const char* stand_in;        // For NVRTC: one of the two constants above, or a prelude.
  std::string_view needed_by;  // If the code has none of these names, the header is left out.
};

constexpr std::string_view kCcclNames = "cub thrust cuda";

// The system's headers. In this list and the next, the first row that matches counts.
constexpr Row kSystemRows[] = {
    // NVRTC and the preludes have what device code can use of these.
    {"assert.h cassert stddef.h cstddef stdio.h cstdio stdlib.h string.h cstring", kNothing},
    {"math.h", "math.h"},
    {"cmath cstdlib", "std_math.h"},
    {"stdint.h cstdint inttypes.h cinttypes", "standard.h"},
    {"float.h cfloat limits.h climits", "constants.h"},
    {"omp.h mpi.h pthread.h semaphore.h sched.h unistd.h getopt.h fcntl.h time.h ctype.h errno.h"
     " signal.h stdarg.h stdbool.h strings.h memory.h malloc.h dirent.h dlfcn.h libgen.h locale.h"
     " fenv.h wchar.h complex.h windows.h conio.h io.h sys/* linux/* bits/* GL/*",
     kNothing}};

// CUDA's headers, of which host code gets none.
constexpr Row kCudaRows[] = {
    {"cuda.h cuda_runtime.h cuda_runtime_api.h cuda_device_runtime_api.h device_*"
     " math_functions.h vector_functions.h vector_types.h builtin_types.h driver_types.h",
     kNothing},

    // The device's libraries.
    {"cuda_fp16.h cuda_bf16.h cuComplex.h math_constants.h cooperative_groups.h"
     " cooperative_groups/reduce.h cooperative_groups/scan.h",
     kReal},
    {"cooperative_groups/*", kReal, "cooperative_groups"},
    {"cub/cub.cuh cub/device/*", "cuda/cub.h", kCcclNames},
    {"cub/* cuda/* thrust/complex.h thrust/pair.h thrust/tuple.h thrust/functional.h thrust/swap.h"
     " thrust/iterator/*",
     kReal, kCcclNames},
    {"mma.h", kReal, "nvcuda"},
    {"curand_*", kReal, "curand*"},
    {"cuda_profiler_api.h cuda_occupancy.h cuda_gl_* cuda_egl_* cuda_d3d* cuda_vdpau_* cudaGL* "
     "cudaEGL* cudaD3D*",
     kNothing},
    {"cuda_* sm_* nv/* crt/* texture_* surface_*", kReal},

    // The host's libraries. Kernels use no more of them than their complex types.
    {"cufft* cublas* cusparse* cusolver*", "library_types.h",
     "cufft* cuComplex cuFloatComplex cuDoubleComplex make_cu* cuC*"},
    {"thrust/* curand.h cudnn* cupti* cufile* cudaProfiler.h nccl* npp* nvml.h nvrtc.h nvjpeg.h"
     " nvToolsExt* nvtx3/*",
     kNothing}};

const Row* RowFor(std::string_view header, std::span<const Row> rows) {
  const auto row =
      std::ranges::find_if(rows, [&](auto& one) { return Matches(one.headers, header); });
  return row == rows.end() ? nullptr : &*row;
}

// Device code has these names of namespace std. They are libcu++'s.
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

}  // namespace

ForeignHeader TreatForeignHeader(const Token& include, Toolchain toolchain,
                                 const DeviceCode& code) {
  const std::string_view header = include.header();
  if (header.starts_with('/') || header.contains("..")) {
    return {
        absl::StrCat("error the header <", header, "> is not among those sent with the module")};
  }
  if (toolchain == Toolchain::kNvcc) return {};
  const Row* row = RowFor(header, kCudaRows);
  if (toolchain == Toolchain::kHost) return row == nullptr ? ForeignHeader() : ForeignHeader{""};
  if (row == nullptr) row = RowFor(header, kSystemRows);
  if (row == nullptr) {
    const bool is_standard = !header.contains('.') && !header.contains('/');
    if (is_standard) return {""};
    // A name in quotes is the user's own file, which should have been sent.
    if (include.text.starts_with('"') || code.tests_unset_macro) return {};
    return {"", /*is_unknown=*/true};
  }
  if (!row->needed_by.empty() && !MatchesAny(row->needed_by, code.names)) return {""};
  if (row->stand_in == kReal) return {};
  if (*row->stand_in == '\0') return {""};
  return {absl::StrCat("include \"server/compiler/prelude/", row->stand_in, "\"")};
}

std::string StandardLibraryFor(const DeviceCode& code, Toolchain toolchain) {
  const Names& names = code.names;
  const bool uses_directive = names.contains(kUsingNamespaceStd);
  if (toolchain != Toolchain::kNvrtc || (!names.contains("std") && !uses_directive)) return "";
  absl::btree_set<std::string> includes;
  absl::btree_set<std::string> declarations;
  for (std::string_view name : names) {
    // Without its namespace, any other of these names is more likely the code's own.
    if (!name.starts_with("std::") && !(uses_directive && name == "numeric_limits")) continue;
    if (name.starts_with("std::")) name.remove_prefix(5);
    if (Matches("min max clamp", name)) {
      includes.insert(IncludePrelude("cuda/std_algorithm.h"));
    }
    for (const auto& [header, members] : kStandardHeaders) {
      if (!Matches(members, name)) continue;
      includes.insert(IncludePrelude(absl::StrCat("<cuda/std/", header, ">")));
      declarations.insert(absl::StrCat("using ::cuda::std::", name, "; "));
    }
  }
  std::string source;
  for (const std::string& include : includes) source += include;
  absl::StrAppend(&source, IncludePrelude("std_math.h"), "namespace std { ");
  for (const std::string& declaration : declarations) source += declaration;
  source += "}\n";
  return names.contains("std::complex") ? source + IncludePrelude("cuda/std_complex.h") : source;
}

std::string IncludePrelude(std::string_view name) {
  return name.starts_with('<') ? absl::StrCat("#include ", name, "\n")
                               : absl::StrCat("#include \"server/compiler/prelude/", name, "\"\n");
}

}  // namespace weft
