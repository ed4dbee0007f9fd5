#include "server/compiler/compiler.h"

#include <unistd.h>

#include <thread>

#include "absl/strings/str_cat.h"
#include "server/compiler/files.h"
#include "server/compiler/testing.h"

namespace weft::test {
namespace {

using enum DType;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

Kernel Sets(std::string body) { return ForEach(std::move(body), 0, {Writes("x", kI32, 0)}); }

int ValueOf(const KernelCode& code) {
  int x = 0;
  EXPECT_EQ(Launch(code, Blocks(1), Pack(&x)), absl::OkStatus());
  return x;
}

TEST(Compiler, FindsAKernelThatWasCompiledForAnotherGraph) {
  const CompiledGraph first = MustCompile(GraphOf({}, {Sets("x = 101;"), Sets("x = 102;")}));
  EXPECT_EQ(first.kernels_compiled, 2);
  EXPECT_EQ(first.code.at(0).cpu.plain.path, first.code.at(1).cpu.plain.path);

  Kernel moved = Sets("x = 102;");
  moved.location = {"other.yaml", 77};
  const CompiledGraph second =
      MustCompile(GraphOf({Source("unused and broken")}, {Sets("x = 103;"), moved}));
  EXPECT_EQ(second.kernels_compiled, 1);
  EXPECT_EQ(ValueOf(second.code.at(0)), 103);
  EXPECT_EQ(ValueOf(second.code.at(1)), 102);
}

TEST(Compiler, CompilesAgainWhenAHeaderOrDefineChangesOrAFileIsLost) {
  Module module =
      Source("\xEF\xBB\xBF#include \"../up/a.h\"\r\n#define BOTH \\\r\n (kB + EXTRA)\r\n");
  module.headers = {{"../up/a.h", "#pragma once\n#include \"b.h\""},
                    {"../up/b.h", "enum { kB = 1 };"}};
  module.defines = {{"EXTRA", "10"}};
  const auto code = [&] {
    return MustCompile(GraphOf({module}, {Sets("x = BOTH;")})).code.front();
  };
  EXPECT_EQ(ValueOf(code()), 11);
  module.headers[1].text = "enum { kB = 2 };";
  EXPECT_EQ(ValueOf(code()), 12);
  module.flags = {"-DEXTRA=20", "--use_fast_math"};
  std::filesystem::remove(code().cpu.plain.path);
  EXPECT_EQ(ValueOf(code()), 22);
}

TEST(Compiler, KeepsClashingModulesAndMacrosApart) {
  const CompiledGraph compiled = MustCompile(GraphOf(
      {Source("constexpr int kSize = 1; __device__ int one() { return kSize; }", "a.cu"),
       Source("constexpr int kSize = 2; namespace b { __device__ int two() { return kSize; } }")},
      {Sets("int kSize = 10; x = kSize * one();"), Sets("x = b::two();"),
       Sets("#define abs(v) 7\nx = abs(-3);"), Sets("x = abs(-3);")}));
  std::vector<int> values;
  std::ranges::transform(compiled.code, std::back_inserter(values), ValueOf);
  EXPECT_THAT(values, ElementsAre(10, 2, 7, 3));
}

TEST(Compiler, ServesSeveralThreadsAtOnce) {
  Compiler compiler(OptionsFor(kCpu));
  std::vector<std::jthread> threads;
  for (const int value : {201, 201, 202}) {
    threads.emplace_back([&, value] {
      Graph graph = GraphOf({}, {Sets(absl::StrCat("x = ", value))});
      const auto compiled = compiler.Compile(graph);
      EXPECT_EQ(ValueOf(compiled.value().code.front()), value);
    });
  }
}

TEST(Compiler, EndsACompilationAtItsTimeLimitAndRefusesOnceStopped) {
  CompilerOptions options = OptionsFor(kCpu);
  options.time_limit = absl::Microseconds(1);
  Compiler compiler(options);
  Graph graph = GraphOf({}, {Sets("x = 301;")});
  EXPECT_EQ(compiler.Compile(graph).status().code(), absl::StatusCode::kResourceExhausted);
  compiler.Stop();
  EXPECT_EQ(compiler.Compile(graph).status().code(), absl::StatusCode::kUnavailable);
}

class OnEachTarget : public testing::TestWithParam<int> {
 protected:
  static absl::StatusOr<CompiledGraph> Try(std::vector<Module> modules, Kernel kernel) {
    return Compile(GraphOf(std::move(modules), {std::move(kernel)}), GetParam());
  }
};
INSTANTIATE_TEST_SUITE_P(Errors, OnEachTarget, testing::Values(kCpu, kH100));

TEST_P(OnEachTarget, AnErrorInABodyNamesItsFileLineAndTask) {
  Kernel kernel = Sets("x = 1;\nx = missing;");
  kernel.task = "second";
  kernel.location.file = "odd \"dir\"\\\n\xC3\xA9/job.yaml";
  const absl::Status status = Try({}, kernel).status();
  EXPECT_THAT(status.message(), AllOf(StartsWith(kernel.location.file + ":11: task \"second\": "),
                                      HasSubstr("missing"), Not(HasSubstr("weft_"))));
  EXPECT_EQ(DetailsOf(status).location, (Location{kernel.location.file, 11}));
  EXPECT_EQ(DetailsOf(status).task, "second");
}

TEST_P(OnEachTarget, MisusedDataIsReportedAtTheUsersLine) {
  EXPECT_THAT(Try({}, ForEach("\nx(i) = 1;", 1, {Reads("x", kF32, 1)})).status().message(),
              AllOf(StartsWith("job.yaml:11: "), HasSubstr("`write` or `update`")));
  EXPECT_THAT(Try({}, ForEach("\n\nx(i) = 1;", 1, {Writes("x", kF32, 2)})).status().message(),
              AllOf(StartsWith("job.yaml:12: "), HasSubstr("one index for each")));
  EXPECT_THAT(Try({Source("struct P { float x, y; };")},
                  ForEach("", 0, {{"p", BodyName::Kind::kRead, {kStruct, "P", 12}}})),
              IsRefused("gives P a size of 12 bytes"));
  EXPECT_THAT(Try({}, Fold({kF32}, {"odd", "0", "a + c", true, {"job.yaml", 3}})),
              IsRefused("job.yaml:3: "));
}

TEST_P(OnEachTarget, UnbalancedTextIsRefused) {
  EXPECT_THAT(Try({}, Sets("x = 1;\n} {")),
              IsRefused("job.yaml:11: this '}' has nothing to close"));
  EXPECT_THAT(Try({}, Sets("if (x) { x = '}'; // }")), IsRefused(":10: this '{' is never closed"));
  EXPECT_THAT(Try({}, Sets("/* x")), IsRefused("never closed"));
  EXPECT_THAT(Try({}, Global("k); int y = (1", {})), IsRefused("not a C++ name"));
  EXPECT_THAT(Try({Source("\n__device__ int f() { return 1;\n")}, Sets("x = f();")),
              IsRefused("kernels.cu:2: "));
}

TEST_P(OnEachTarget, AnErrorInAHeaderNamesTheHeader) {
  Module module = Source("#include <a.h>\n__global__ void k() {}");
  module.headers = {{"a.h", "\n\nint broken[;", "inc/a.h"}};
  EXPECT_THAT(Try({module}, Global("k", {})), IsRefused("inc/a.h:3: "));
  module.content = "\n#include \"../not_sent.h\"\n__global__ void k() {}";
  EXPECT_THAT(Try({module}, Global("k", {})),
              IsRefused("kernels.cu:2: the header <../not_sent.h>"));
}

TEST_P(OnEachTarget, OnlyListedFlagsAreTaken) {
  Module module = Source("");
  for (const char* flag : {"-fplugin=x.so", "-I/", "--fmad=maybe", "-DA=1\n#error"}) {
    module.flags = {flag};
    EXPECT_THAT(Try({module}, Sets("")), IsRefused("kernels.cu:1: a module can't have the flag"));
  }
}

TEST_P(OnEachTarget, AKernelMustBeFoundAndBeTheOnlyOne) {
  const Module module = Source(R"(
      __global__ void twice(int*) {}
      __global__ void twice(float*) {}
      __device__ void helper() {}
      #define MAKE(type) __global__ void fill_##type(type* x) { *x = 1; }
      MAKE(int)
      namespace a { __global__ void k() {} })");
  const Module other = Source("namespace a { __global__ void k() {} }", "other.cu");
  EXPECT_THAT(Try({other}, Global("j", {})), IsRefused("function \"j\"\n  the modules have a::k"));
  EXPECT_THAT(Try({module, other}, Global("a::k", {})), IsRefused("kernels.cu:1, other.cu:1"));
  EXPECT_THAT(Try({module}, Global("twice", {})), IsRefused("overloads different names"));
  EXPECT_THAT(Try({module}, Global("helper", {})), IsRefused("__global__"));
  WEFT_ASSERT_OK(Try({module, other}, Global("fill_int", {Out(kI32)})).status());
}

TEST_P(OnEachTarget, ArgumentsAreCheckedAgainstTheSignature) {
  const Module module = Source(R"(
      struct Box { int n; float* p; };
      __constant__ float table[4];
      __global__ void blur(float4* y, const float* __restrict__ x, unsigned n, Box box, void* any) {})");
  const ArgumentType box = {ArgumentType::Kind::kStruct, {}, 16};
  const std::vector<ArgumentType> right = {Out(kF32), In(kF32), Value(kI32), box, Out(kC64)};
  const auto with = [&](size_t at, ArgumentType argument) {
    std::vector<ArgumentType> arguments = right;
    arguments[at] = std::move(argument);
    return Try({module}, Global("blur", arguments));
  };
  EXPECT_THAT(with(1, {ArgumentType::Kind::kNull, {}, 8}).value().code.front().parameter_bytes,
              ElementsAre(8, 8, 4, 16, 8));
  EXPECT_THAT(
      with(1, Value(kI32)),
      IsRefused("job.yaml:10: argument 2 of \"blur\" is const float*, but the task passes i32"));
  EXPECT_THAT(with(1, In(kF64)), IsRefused("passes f64 data"));
  EXPECT_THAT(with(1, Out(kF32)), IsRefused("says that it is written"));
  EXPECT_THAT(with(2, Value(kI64)), IsRefused("is unsigned int, but the task passes i64"));
  EXPECT_THAT(with(2, Value(kF32)), IsRefused("passes f32"));
  EXPECT_THAT(with(3, {ArgumentType::Kind::kStruct, {}, 12}),
              IsRefused("a struct of 16 bytes, but"));
  EXPECT_THAT(Try({module}, Global("blur", {})), IsRefused("takes 5 arguments"));

  Kernel kernel = Global("blur", right);
  std::get<GlobalKernel>(kernel.code).symbols = {{"table", 20}};
  EXPECT_THAT(Try({module}, kernel), IsRefused("\"table\" has 16 bytes"));
  std::get<GlobalKernel>(kernel.code).symbols = {{"tabel", 16}};
  EXPECT_THAT(Try({module}, kernel), IsRefused("tabel"));
}

TEST(Compiler, RefusesByNameWhatTheCpuCannotRun) {
  const Module module = Source(R"(__global__ void plain() {}
      __global__ void tensor(double* x) {
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%0}, {%1}, {%0, %1};"
            : "+d"(x[0]), "+d"(x[1]));
      })");
  WEFT_ASSERT_OK(Compile(GraphOf({module}, {Global("plain", {})})).status());
  EXPECT_THAT(Compile(GraphOf({module}, {Global("plain", {}), Global("tensor", {Out(kF64)})})),
              IsRefused("job.yaml:10: the CPU can't run the instruction mma.sync.aligned.m8n8k4"
                        ".row.col.f64.f64.f64.f64, which \"tensor\" needs"));
  EXPECT_THAT(
      Compile(GraphOf({Source("__global__ void __cluster_dims__(2) k() {}")}, {Global("k", {})})),
      IsRefused("with no clusters"));
}

TEST(Compiler, RefusesForTheCpuWhatCudaRefuses) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"__shared__ int big[20000]; big[*x] = 1; *x = big[1];", "too much shared data"},
      {"int varying[*x]; varying[0] = 1; *x = varying[1];", "constant value"},
      {"throw 1;", "exception"},
      {R"(asm volatile("bogus.b32 %0;" : "+r"(*x));)", "bogus"}};
  for (const auto& [statement, error] : mistakes) {
    const Module module = Source(absl::StrCat("__global__ void k(int* x) { ", statement, " }"));
    EXPECT_THAT(Compile(GraphOf({module}, {Global("k", {Out(kI32)})})), IsRefused(error));
  }
}

TEST(Compiler, RunsAModuleOfPtxOnTheCpu) {
  const Module module = {Module::Kind::kPtx, R"(.version 8.0
      .target sm_75
      .address_size 64
      .const .u32 step = 5;
      .func (.reg .u32 sum) plus(.reg .u32 a, .reg .u32 b) { add.u32 sum, a, b; ret; }
      .visible .entry k(.param .u64 x, .param .u32 choice) .reqntid 1 {
        .reg .u64 %x;
        .reg .u32 %r<2>;
        ld.param.u64 %x, [x];
        ld.param.u32 %r0, [choice];
        ld.const.u32 %r1, [step];
        ways: .branchtargets once, twice;
        brx.idx %r0, ways;
        twice: call (%r1), plus, (%r1, %r1);
        once: call (%r1), plus, (%r1, 0x10);
        st.u32 [%x], %r1;
        exit;
      })"};
  const CompiledGraph compiled =
      MustCompile(GraphOf({module}, {Global("k", {Out(kI32), Value(kI32)})}));
  int x = 0;
  for (const int choice : {0, 1}) {
    WEFT_ASSERT_OK(Launch(compiled.code.front(), {}, Pack(&x, choice)));
    EXPECT_EQ(x, 21 + 5 * choice);
  }
  EXPECT_FALSE(Launch(compiled.code.front(), {.block = {2}}, Pack(&x, 0)).ok());
  EXPECT_THAT(Compile(GraphOf({module}, {Global("k", {Out(kI32), Value(kI64)})})),
              IsRefused("argument 2 of kernel \"k\" has 4 bytes, but is given 8"));
}

TEST(Compiler, CompilesForBothTargetsAKernelThatMayRunAtTheHost) {
  Kernel kernel = Sets("x = 401;");
  kernel.on_host = true;
  const CompiledGraph compiled = MustCompile(GraphOf({}, {kernel}), kH100);
  EXPECT_EQ(ValueOf(compiled.code.front()), 401);
  EXPECT_TRUE(std::filesystem::exists(compiled.code.front().cuda.plain.path));
}

TEST(Compiler, HasCubAndLibcudacxxOnAGpu) {
  const Module module = Source(R"(
      #include <stdint.h>
      #include <cmath>
      #include <cub/block/block_reduce.cuh>
      #include <cuda/std/limits>
      __global__ void total(int64_t* x) {
        using Reduce = cub::BlockReduce<int64_t, 128>;
        __shared__ Reduce::TempStorage storage;
        x[blockIdx.x] = Reduce(storage).Sum(std::sqrt(2.0f * threadIdx.x)) % INT_MAX +
                        cuda::std::numeric_limits<short>::max() + (x[0] < INFINITY) + isnan(NAN);
      })");
  EXPECT_EQ(MustCompile(GraphOf({module}, {Global("total", {Out(kI64)})}), kH100)
                .code.front()
                .cuda.plain.symbol,
            "_Z5totalPx");
}

Kernel ScaleKernel() {
  Kernel kernel = Global("scale<float>", {Out(kF32), Value(kI32)});
  std::get<GlobalKernel>(kernel.code).symbols = {{"tuning::factor", 4}};
  return kernel;
}

TEST(Compiler, FindsKernelsAndVariablesInCubinsAndPtx) {
  const Module source = Source(TestData("program.cu"));
  const TargetCode built = MustCompile(GraphOf({source}, {ScaleKernel()}), kH100).code.front().cuda;
  const Module cubin = {Module::Kind::kCubin, ReadWholeFile(built.plain.path).value()};
  const Module ptx = {Module::Kind::kPtx, R"(.version 8.0
      .const .align 4 .f32 _ZN6tuning6factorE;  // .entry comment() {}
      .visible .entry _Z5scaleIfEvPT_i(.param .u64 .ptr .global x, .param .u32 n) { ret; })"};
  for (const Module& module : {cubin, ptx}) {
    const CompiledGraph compiled = MustCompile(GraphOf({module}, {ScaleKernel()}), kH100);
    const TargetCode& code = compiled.code.front().cuda;
    EXPECT_EQ(code.plain.symbol, "_Z5scaleIfEvPT_i");
    EXPECT_THAT(code.symbols, ElementsAre("_ZN6tuning6factorE"));
    EXPECT_EQ(ReadWholeFile(code.plain.path).value(), module.content);
    EXPECT_NE(compiled.facts.front().variable_group, 0);
    EXPECT_THAT(Compile(GraphOf({module}, {Global("scale<int>", {})}), kH100),
                IsRefused("the modules have scale<float>"));
  }
  for (const size_t bytes : {0, 40, 600}) {
    EXPECT_THAT(
        Compile(GraphOf({{Module::Kind::kCubin, cubin.content.substr(0, bytes)}}, {}), kH100),
        IsRefused(bytes < 64 ? "not a cubin" : "cut short"));
  }
}

TEST(Compiler, FindsACaptureFunctionWithoutLoadingItsLibrary) {
  const Module source = Source(R"(
      extern "C" __attribute__((visibility("default"))) void step() {}
      __attribute__((constructor)) void on_load() { __builtin_trap(); })");
  Kernel host_code = Sets("step(); on_load();");
  host_code.on_host = true;
  const std::string path = MustCompile(GraphOf({source}, {host_code})).code.front().cpu.plain.path;
  const Module library = {Module::Kind::kLibrary, ReadWholeFile(path).value()};
  const Graph graph = GraphOf({library}, {{CaptureFunction{"step"}}});
  EXPECT_EQ(MustCompile(graph, kH100).code.front().cuda.plain.symbol, "step");
  EXPECT_THAT(Compile(graph), IsRefused("the CPU can't run a capture library"));
  EXPECT_THAT(Compile(GraphOf({library}, {{CaptureFunction{"stop"}}}), kH100),
              IsRefused("exports"));
}

TEST(Compiler, TakesAWholeProgramWithNvcc) {
  const Module module = {Module::Kind::kNvccSource, TestData("program.cu"), {"program.cu", 1}};
  const auto compiled = Compile(
      GraphOf({module}, {Repeated(ScaleKernel()), Sets("x = Twice(weft::uniform(1, 2, 3));")}),
      kH100);
  if (absl::IsFailedPrecondition(compiled.status())) GTEST_SKIP() << compiled.status();
  WEFT_ASSERT_OK(compiled.status());
  EXPECT_EQ(compiled->code.front().cuda.plain.symbol, "_Z5scaleIfEvPT_i");
  EXPECT_THAT(compiled->code.front().cuda.symbols, ElementsAre("_ZN6tuning6factorE"));
}

}  // namespace
}  // namespace weft::test
