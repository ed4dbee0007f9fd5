#include "server/compiler/source/outline.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace weft {
namespace {

using testing::ElementsAre;
using testing::Key;

Outline Of(const std::string& text) { return OutlineOf({&text, 1}); }

TEST(Outline, HasTheNamesAtNamespaceScope) {
  EXPECT_THAT(Of(R"(
      #define TILE 4  // not_this
      typedef float real;
      enum Colour { kRed = TILE, kBlue };
      template <typename T, int N = 2> struct Box { T member; };
      namespace ns { constexpr int kA = other(1), kB[2] = {}; }
      #if A
      __device__ int f(int parameter) {
      #else
      __device__ int f(long parameter) {
      #endif
        int local; return "}"[0];
      }
      using Last = int;)")
                  .names,
              testing::UnorderedElementsAre(Key("TILE"), Key("real"), Key("Colour"), Key("kRed"),
                                            Key("kBlue"), Key("Box"), Key("ns"), Key("kA"),
                                            Key("kB"), Key("f"), Key("Last")));
}

TEST(Outline, HasTheKernelsThatAreDefined) {
  EXPECT_THAT(Of(R"(
      #define KERNEL extern "C" __global__
      __global__ void only_declared(int);
      KERNEL void a() {}
      extern "C" { __global__ void __launch_bounds__(32, 2) b(float (*x)[2]) {} }
      namespace x::y { namespace { template <int N> __global__ static void c() {} } }
      void __global__ d() {})")
                  .kernels,
              ElementsAre("a", "b", "d", "x::y::c"));
}

TEST(Outline, TellsVariablesThatCanChangeFromAllElse) {
  for (const char* text :
       {"__device__ int n;", "static __device__ __align__(8) float x[2] = {};",
        "__device__ const float* p;", "#define DEV __device__\nDEV int n;",
        "__device__ Pair<const int, int> p;", "__device__ Bytes<sizeof(int)> b;",
        "__device__ int n(-1);", "#define COUNTER(name) __device__ int name\nCOUNTER(n);",
        "#define VECTOR(T) T##4\n__device__ VECTOR(int) v;", "__device__ bool done(false);",
        "__device__ int (*f)(int);", "__device__ int n(kStart);",
        "__device__ void f() { static int n(kStart); }",
        "__device__ int Next() { static int n; return ++n; }"}) {
    EXPECT_TRUE(Of(text).has_mutable_variables) << text;
  }
  for (const char* text :
       {"__device__ float* f(int);", "int Next() { static int n; return ++n; }",
        "__device__ int f(Key); __device__ int f(Key) {}", "const __device__ int n = 1;",
        "__constant__ int c[2];", "#define F(name) __device__ int name() { return 1; }\nF(f);",
        "#define VECTOR(T) T##4\n__device__ VECTOR(int) f(int);",
        "__device__ Box<int[2]> f<2>(int);", "__device__ const Box<int*> b = {};",
        "#define HD __host__ __device__\nHD int f();", "struct S { __device__ S& operator=(S); };",
        "__global__ void k() { static __shared__ int s[2]; static const int n = 1; }"}) {
    EXPECT_FALSE(Of(text).has_mutable_variables) << text;
  }
}

}  // namespace
}  // namespace weft
