// Modules as people write them: with host code, headers of every kind, and each other's names.
#include "absl/strings/str_cat.h"
#include "server/compiler/files.h"
#include "server/compiler/testing.h"

namespace weft::test {
namespace {

using enum DType;
using testing::AllOf;

Kernel Sets(std::string body) { return ForEach(std::move(body), 0, {Writes("x", kI32, 0)}); }
Kernel TheKernel() { return Repeated(Global("k", {Out(kI32)})); }

// Checks that the graph compiles for a GPU, and returns what its kernels write on the CPU.
std::vector<int> ValuesOf(std::vector<Module> modules, std::vector<Kernel> kernels) {
  const Graph graph = GraphOf(std::move(modules), std::move(kernels));
  EXPECT_EQ(Compile(graph, kH100).status(), absl::OkStatus());
  const absl::StatusOr<CompiledGraph> compiled = Compile(graph);
  EXPECT_EQ(compiled.status(), absl::OkStatus());
  std::vector<int> values;
  if (!compiled.ok()) return values;
  for (const KernelCode& code : compiled->code) {
    EXPECT_EQ(Launch(code, {{1}, {1}}, Pack(&values.emplace_back())), absl::OkStatus());
  }
  return values;
}

int ValueOf(std::string source) {
  const std::vector<int> values = ValuesOf({Source(std::move(source))}, {TheKernel()});
  return values.empty() ? -1 : values[0];
}

void ExpectRefusal(std::vector<Module> modules, Kernel kernel, const auto& matcher) {
  const Graph graph = GraphOf(std::move(modules), {std::move(kernel)});
  EXPECT_THAT(Compile(graph), matcher);
  EXPECT_THAT(Compile(graph, kH100), matcher);
}

Module WithHeaders(std::string source, std::vector<Module::Header> headers,
                   std::string file = "kernels.cu") {
  Module module = Source(std::move(source), std::move(file));
  module.headers = std::move(headers);
  return module;
}

TEST(Modules, AWholeProgramLoadsAsItStands) {
  EXPECT_EQ(ValueOf(TestData("whole_program.cu")), 42);
}

TEST(Modules, HostCodeMayShareNamesWithDeviceCode) {
  EXPECT_EQ(ValueOf(R"(
      int n = 100, *x;
      dim3 block(n, n);
      int size(FILE* file);
      static std::vector<int> twice(const std::vector<int>& all) { return all; }
      __device__ int twice(int n) { return 2 * n; }
      void k(int* x, int n) { k<<<1, block>>>(x); }
      __global__ void k(int* x) { int size = 3, block = 1; *x = twice(size) + block; })"),
            7);
}

TEST(Modules, ADeclarationMaySpanTheBranchesOfACondition) {
  EXPECT_EQ(ValueOf(R"(
      #if 0
      This isn't C++ { (
      #endif
      #ifdef __cplusplus
      extern "C" {
      #endif
      void report(int n) {
      #define STEP 4
      #ifdef VERBOSE
        if (n > 0) {
      #else
        if (n > 1) {
      #endif
          puts("}");
      #ifdef VERBOSE
        }}
      #else
        }}
      #endif
      #ifdef __CUDACC__
      __device__
      #endif
      int step() { return STEP; }
      __global__ void k(int* x) { *x = step(); }
      #ifdef __cplusplus
      }
      #endif)"),
            4);
}

TEST(Modules, WhatAKernelFindsWithoutNamingItIsKept) {
  EXPECT_EQ(ValueOf(R"(
      struct Two { int values[2]; };
      __device__ const int* begin(const Two& two) { return two.values; }
      __device__ const int* end(const Two& two) { return two.values + 2; }
      __device__ Two operator+(Two a, int b) { return {{a.values[0] + b, a.values[1] + b}}; }
      template <class T> struct Weight { static const int value = 1; };
      template <> struct Weight<Two> { static const int value = 10; };
      __device__ int bonus_int() { return 100; }
      #define BONUS(type) bonus_##type()
      __device__ int late(int);
      __global__ void k(int* x) {
        *x = BONUS(int) + late(1000);
        for (int value : Two{{1, 2}} + 1) *x += Weight<Two>::value * value;
      }
      __device__ int late(int value) { return value; })"),
            1150);
}

TEST(Modules, OtherKernelsMayNeedWhatIsMissing) {
  EXPECT_EQ(ValueOf(R"(
      #include <curand_kernel.h>
      #include <cub/cub.cuh>
      texture<float, 2> image;
      __device__ float draw(curandState* state) { return curand_uniform(state); }
      __global__ void noise(curandState* states, float* y) { *y = draw(states) + tex2D(image, 0, 0); }
      __global__ void k(int* x) { *x = 5; })"),
            5);
}

TEST(Modules, DeviceCodeHasTheCommonPartsOfTheLibraries) {
  EXPECT_EQ(ValueOf(R"(
      #include <algorithm>
      #include <cufft.h>
      #include <limits>
      #include <math.h>
      #include <type_traits>
      using namespace std;
      __device__ float lerp(float a, float b, float t) { return a + t * (b - a); }
      __global__ void k(int* x) {
        const cufftComplex z = make_cuComplex(3, 4);
        const clock_t start = clock();
        *x = std::max(1, 2) + numeric_limits<signed char>::max() + std::is_same<int, int>::value +
             cuCabsf(z) + lerp(0.f, 2000.f, .5f) + std::sqrt(1e8) + (start != start);
      #if !(__CUDACC_VER_MAJOR__ >= 12 && CUDART_VERSION >= 12000 && CUDA_VERSION >= 12000)
        *x = 0;
      #endif
      })"),
            11135);
  EXPECT_EQ(ValuesOf({}, {Sets("x = std::sqrt(4.0) + std::numeric_limits<short>::max();")}),
            std::vector{32769});
}

TEST(Modules, DeviceCodeHasTheStandardContainersAndComplexNumbers) {
  EXPECT_EQ(ValueOf(R"(
      #include <array>
      #include <cmath>
      #include <complex>
      #include <tuple>
      __global__ void k(int* x) {
        std::array<int, 2> two = {1, 20};
        std::swap(two[0], two[1]);
        const std::complex<float> z(3, 4);
        *x = two[0] + std::get<1>(std::make_tuple(0, 300)) + std::real(z * z) + 1000 * std::abs(z) +
             std::sqrt(z * z).real() / 2;
      })"),
            5314);
}

TEST(Modules, AllOfCubCanBeIncludedOnAGpu) {
  const Module module = Source(R"(
      #include <cub/cub.cuh>
      #include <thrust/device_vector.h>
      using namespace cub;
      __global__ void k(int* x) {
        __shared__ BlockScan<int, 64>::TempStorage storage;
        BlockScan<int, 64>(storage).InclusiveSum(x[threadIdx.x], x[threadIdx.x]);
      })");
  WEFT_ASSERT_OK(Compile(GraphOf({module}, {TheKernel()}), kH100).status());
}

TEST(Modules, DeviceCodeThatUsesHostCodeIsRefused) {
  const auto refuses = [](std::string_view host, std::string_view use, std::string_view text) {
    ExpectRefusal({Source(absl::StrCat(host, "\n__global__ void k(int* x) { ", use, " }"))},
                  TheKernel(), AllOf(IsRefused("kernels.cu:2: "), IsRefused(text)));
  };
  refuses("int one() { return 1; }", "*x = one();", "\"one\" is host code");
  refuses("int count = 1;", "*x = count;", "\"count\" is host code");
  refuses("struct P { int one() { return 1; } };", "*x = P().one();", "\"one\" is host code");
  // Without its constructors, the struct would take these as an aggregate does.
  refuses("struct P { int n; P(int m) : n(2 * m) {} };", "*x = P{1}.n;", "__device__");
  refuses("struct P { int n; P() : n(2) {} };", "P p; *x = p.n;", "__device__");
}

TEST(Modules, ATaskAtTheHostMayUseHostCode) {
  const Module module = Source(R"(
      #include <algorithm>
      #include <vector>
      int next() { static int count = 0; return ++count; }
      int median() { std::vector<int> all = {9, 1, 5}; std::sort(all.begin(), all.end()); return all[1]; })");
  std::vector<Kernel> kernels = {Sets("x = median() + next();"),
                                 Sets("x = next() * std::sqrt(100.0);")};
  for (Kernel& kernel : kernels) kernel.on_host = !(kernel.on_device = false);
  EXPECT_EQ(ValuesOf({module}, kernels), (std::vector{6, 20}));
}

TEST(Modules, AMissingHeaderIsLeftOutOnlyIfItCannotChangeTheKernel) {
  EXPECT_EQ(ValueOf(R"(
      #include <opencv2/core.hpp>
      using namespace cv;
      #define FAST 1
      #if FAST
      __global__ void k(int* x) { *x = 6; }
      #endif
      #ifdef SHOW
      void show(Mat image) {}
      #endif)"),
            6);
  ExpectRefusal({Source("#include <tuning.h>\n#ifndef N\n#define N 1\n#endif\n"
                        "__global__ void k(int* x) { *x = N; }")},
                TheKernel(), IsRefused("tuning.h"));
  ExpectRefusal({Source("#include <tuning.h>\n__global__ void k(int* x) { *x = kN; }")},
                TheKernel(), IsRefused("if it comes from <tuning.h>"));
  ExpectRefusal({Source("#include \"mine.h\"\n__global__ void k(int* x) {}")}, TheKernel(),
                IsRefused("mine.h"));
}

TEST(Modules, TextThatOnlyLooksLikeDeclarationsIsRefusedByTheCompiler) {
  for (const char* text : {"#define namespace ;\nusing namespace\n__device__ int f(A) { oops }",
                           "struct A { struct B { void g() {} } f() {} oops; };"}) {
    ExpectRefusal({Source(absl::StrCat(text, "\n__global__ void k(int* x) { f(A()); }"))},
                  TheKernel(), IsRefused("kernels.cu:"));
  }
}

TEST(Modules, AHeaderInAngleBracketsIsNotSoughtBesideItsIncluder) {
  const Module module = WithHeaders(
      "#include \"sub/a.h\"\n__global__ void k(int* x) { *x = N; }",
      {{"sub/a.h", "#include <n.h>"}, {"sub/n.h", "#define N 1"}, {"n.h", "#define N 2"}});
  EXPECT_EQ(ValuesOf({module}, {TheKernel()}), std::vector{2});
}

TEST(Modules, EachKeepsItsMacrosToItself) {
  const Module first = Source(
      "#define RADIUS 1\n#define ONE RADIUS\n"
      "__device__ int scale() { return RADIUS; }");
  const Module second = Source(
      "#ifndef RADIUS\n#define RADIUS 3\n#endif\n__device__ int calls;\n"
      "__device__ int widen() { return RADIUS; }\n"
      "__global__ void k(int* x) { *x = RADIUS + 0 * ++calls; }",
      "second.cu");
  EXPECT_EQ(ValuesOf({first, second},
                     {TheKernel(), Sets("int low = 0, scale = 1; x = low + scale * widen();"),
                      Sets("x = 100 * ONE + 10 * scale() + widen();")}),
            (std::vector{3, 3, 113}));
  ExpectRefusal({first, second}, Sets("x = RADIUS;"), IsRefused("define differently"));
}

TEST(Modules, ATaskSeesTheDefinitionOfAMacroThatWasInForceAtItsModulesEnd) {
  const Module first = Source(R"(#ifdef WIDE
      #define SIZE(n) 8
      #else
      #define SIZE(n) \
          (n * 4)
      #endif
      #ifndef __CUDACC__
      #define __device__
      #endif
      #undef M_PI
      #define M_PI 3
      static_assert(__LINE__ == 12);)");
  const Module second = Source("__device__ int hundredths() { return 100 * M_PI; }", "second.cu");
  EXPECT_EQ(ValuesOf({first, second}, {Sets("x = SIZE(1000) + hundredths();")}), std::vector{4314});
}

TEST(Modules, TwoMayShareAHeaderUnlessTheirMacrosChangeIt) {
  for (const char* text :
       {"#pragma once\n#define TEN 10\nstruct Cell { REAL value; };",
        "#ifndef H\n#define H\n#define TEN 10\nstruct Cell { REAL value; };\n#endif"}) {
    const auto module = [&](std::string_view type, std::string_view name) {
      return WithHeaders(
          absl::StrCat("#define REAL ", type, "\n#include \"h\"\n#include \"h\"\n",
                       "__device__ int ", name, "(Cell) { return TEN * sizeof(Cell); }"),
          {{"h", text}}, absl::StrCat(name, ".cu"));
    };
    const Kernel body = Sets("x = a({}) + b(Cell{}) + TEN;");
    EXPECT_EQ(ValuesOf({module("float", "a"), module("float", "b")}, {body}), std::vector{90});
    ExpectRefusal({module("float", "a"), module("double", "b")}, body,
                  IsRefused("the macro REAL, which differs between a.cu:1 and b.cu:1"));
  }
}

TEST(Modules, AMacroChangesNeitherAnOperandNorWhatWeftGenerates) {
  const Module module = Source(
      "#define words 1\n#define Word\n#define n 5\n"
      "constexpr int k = 2;\n__device__ int five() { return n; }");
  EXPECT_EQ(ValuesOf({module}, {ForEach("n = k * five();", 0, {Writes("n", kI32, 0)})}),
            std::vector{10});
  ExpectRefusal({}, ForEach("M_PI = 3;", 0, {Writes("M_PI", kI32, 0)}),
                IsRefused("job.yaml:10: the name \"M_PI\" is taken"));
}

TEST(Modules, AVariableWithAConstructorsArgumentIsSharedByItsTasks) {
  const Module module = Source(R"(
      constexpr int kStart = 1;
      __device__ int level(kStart);
      __device__ int get() { return level; }
      __global__ void k(int* x) { *x = level++; })");
  EXPECT_EQ(ValuesOf({module, Source("__device__ int same(int v) { return v; }")},
                     {TheKernel(), Sets("x = same(get());")}),
            (std::vector{1, 2}));
}

TEST(Modules, AbsNeverCutsItsArgumentToAnInt) {
  EXPECT_EQ(ValueOf("#include <cuda_fp16.h>\n"
                    "__global__ void k(int* x) { *x = 2 * abs(__float2half(-1.5f)); }"),
            3);
  ExpectRefusal({}, Sets("x = abs(5000000000ULL + x) > 0;"), IsRefused("abs"));
}

TEST(Modules, OneMayAskForTheFeaturesOfASingleArchitecture) {
  Module module = Source(R"(__global__ void k(int* x) {
      asm volatile("wgmma.fence.sync.aligned;");
      *x = 1;
    })");
  EXPECT_THAT(Compile(GraphOf({module}, {TheKernel()}), kH100), IsRefused("wgmma"));
  module.flags = {"-arch=sm_90a"};
  WEFT_ASSERT_OK(Compile(GraphOf({module}, {TheKernel()}), kH100).status());
  EXPECT_THAT(Compile(GraphOf({module}, {TheKernel()}), 80),
              IsRefused("asks for sm_90a, and the GPU is sm_80"));
}

}  // namespace
}  // namespace weft::test
