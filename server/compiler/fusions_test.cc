#include "server/compiler/fusions.h"

#include <algorithm>

#include "core/graph/fusion.h"
#include "server/compiler/testing.h"

namespace weft::test {
namespace {

using Reach = BodyName::Reach;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// A task for each kernel, all over one range. Each name stands for the variable of that name.
Graph Found(std::vector<Kernel> kernels, std::vector<Module> modules = {}) {
  Graph graph = GraphOf(std::move(modules), std::move(kernels));
  const size_t count = graph.kernels.size();
  for (uint32_t number = 0; number < count; ++number) {
    const auto code = std::get<ForEachKernel>(graph.kernels[KernelId{number}].code);
    std::vector<Relocation> relocations;
    Task task;
    for (const BodyName& name : code.names) {
      const auto known = std::ranges::find(graph.variables, name.name, &Variable::name);
      Operand operand{{static_cast<VariableId>(known - graph.variables.begin())}};
      if (known == graph.variables.end()) graph.variables.Add({name.name});
      if (name.kind == BodyName::Kind::kReduce) {
        operand.access = Access::kReduce;
        operand.reduction =
            graph.reductions.Add({.fold = graph.kernels.Add(Fold(name.type, name.op))});
      }
      relocations.push_back({.index = static_cast<uint32_t>(task.operands.size())});
      task.operands.push_back(operand);
    }
    const std::string bytes(size_t{8} * WordsOf(code), '\0');
    task.work = ForEachTask{KernelId{number}, 1, graph.argument_pool.Keep(bytes, relocations)};
    graph.body.push_back(graph.tasks.Add(std::move(task)));
  }
  FindFusions(graph);
  return graph;
}

Kernel OfXAndY(std::string body) {
  return ForEach(std::move(body), 1, {Reads("x", DType::kF32, 1), Writes("y", DType::kF32, 1)});
}

std::vector<Reach> Reaches(std::string body, std::vector<Module> modules = {}) {
  const Graph graph = Found({OfXAndY(body)}, std::move(modules));
  EXPECT_THAT(graph.fusion_barrier_reasons, IsEmpty()) << body;
  const auto& names = std::get<ForEachKernel>(graph.kernels.front().code).names;
  return {names[0].reach, names[1].reach};
}

std::string Objection(std::string body, std::vector<Module> modules = {}) {
  const Graph graph = Found({OfXAndY(std::move(body))}, std::move(modules));
  return graph.kernels.front().simple ? "" : graph.fusion_barrier_reasons.at(0);
}

TEST(SimpleCode, AnArrayIsAssignedOnlyIfThatSurelyHappensBeforeAnyUse) {
  for (const char* body :
       {"y(i) = x(i);", "float a = x(i), b = i; y(i) = a * b; y(i) += 1;",
        "if (i < x.extent(0) && i % 2) {} y ( i ) = x(i) /* y(0) */;",
        "y(i) = int(x(i)) & 3 & (i + 1) & i;", "auto& a = x(i); y(i) = weft::uniform(1, i) + a;"}) {
    EXPECT_THAT(Reaches(body), ElementsAre(Reach::kOwnElement, Reach::kAssigned)) << body;
  }
  for (const char* body : {"y(i) += x(i);", "y(i) = y(i) + x(i);", "if (x(i)) y(i) = 1;",
                           "if (x(i)) return; y(i) = 1;", "if (x(i)) {} else y(i) = 1;",
                           "{ if (x(i)) { y(i) = 1; } }", "y(i) == x(i);"}) {
    EXPECT_THAT(Reaches(body), ElementsAre(Reach::kOwnElement, Reach::kOwnElement)) << body;
  }
}

TEST(SimpleCode, AnyOtherUseOfAnArrayMayReachAllOfIt) {
  for (const char* body : {"y(i) = x(i) + x(i + 1);", "y(i) = x.data()[i];", "y(i) = x(0);",
                           "auto z = x; y(i) = z(1);", "y(i) = x(i - 0);"}) {
    EXPECT_THAT(Reaches(body), ElementsAre(Reach::kAnywhere, Reach::kAssigned)) << body;
  }
}

TEST(SimpleCode, ABodyThatMayDeclareAnIndexIsRefused) {
  for (const char* body :
       {"int i = 0; y(i) = 1;", "{ int a = 1, i = 0; y(i) = a; }", "long (i) = 0; y(i) = 1;",
        "if (int i = 1) y(i) = 1;", "if (long i{1}) y(i) = 1;", "if (int i; true) y(i) = 1;",
        "int a = min(1, 2), i(0); y(i) = a;", "const auto& i = 0; y(i) = 1;"}) {
    EXPECT_THAT(Objection(body), HasSubstr("declare one of its indices")) << body;
  }
  for (const char* body : {"[=](int i) { y(i) = 1; }(0);", "auto [i, a] = int2{}; y(i) = a;",
                           "float a = ({ int i = 0; x(i); });", "if (true) [=](int i) {}(0);",
                           "enum { i }; y(i) = 1;", "for (int i : {0}) y(i) = 1;"}) {
    EXPECT_THAT(Objection(body), ::testing::Not(IsEmpty())) << body;
  }
}

TEST(SimpleCode, ABodyThatMayGetFromAnElementToItsNeighboursIsRefused) {
  for (const char* body :
       {"y(i) = (&x(i))[1];", "y(i) = *(1 + &x(i));", "y(i) = ((float2&)x(i)).y;",
        "y(i) = reinterpret_cast<const float2&&>(x(i)).y;", "auto p = (const float*)&x(i);",
        "auto p = (size_t)&x(i);", "auto p = (const float(*))&x(i);", "auto p = (T)(U)&x(i);"}) {
    EXPECT_THAT(Objection(body), HasSubstr("address")) << body;
  }
  for (const char* body : {"auto p = bitand x(i);", "auto p = __builtin_addressof(x(i));",
                           "y(i) = threadIdx.x;", "\n#define i 0\ny(i) = 1;", "static int n;"}) {
    EXPECT_THAT(Objection(body), ::testing::Not(IsEmpty())) << body;
  }
}

TEST(SimpleCode, AModulesFunctionsMustBeSimpleToo) {
  const char* body = "y(i) = f(x(i));";
  EXPECT_THAT(Reaches(body, {Source("#define K 2\n__device__ float f(float v) { return K * v; }")}),
              ElementsAre(Reach::kOwnElement, Reach::kAssigned));
  EXPECT_THAT(Objection(body, {Source("__device__ float f(const float& v) { return (&v)[1]; }")}),
              HasSubstr("module that may take an address"));
  EXPECT_THAT(Objection(body, {Source("#define f(v) x(i + 1)")}), HasSubstr("module"));
  Module fast = Source("__device__ float f(float v) { return sinf(v); }");
  fast.flags = {"--use_fast_math"};
  EXPECT_THAT(Objection(body, {fast}), HasSubstr("flags"));
  EXPECT_THAT(Objection("y(i) = 1;", {Source("#define i 0")}), HasSubstr("macro"));
}

TEST(Fusions, TasksThatMayMeetAtAnotherIndexStayApart) {
  const auto then = [](std::string body) {
    return Found(
        {OfXAndY("y(i) = x(i + 1);"),
         ForEach(std::move(body), 1, {Writes("x", DType::kF32, 1), Reads("y", DType::kF32, 1)})});
  };
  EXPECT_THAT(then("x(i) = y(i);").fusion_barrier_reasons,
              ElementsAre(HasSubstr("another index of \"x\"")));
  EXPECT_THAT(then("x(i) = y(i);").fusions, IsEmpty());
}

TEST(Fusions, AKernelIsBounded) {
  std::vector<Kernel> kernels;
  for (int task = 0; task < 40; ++task) {
    kernels.push_back(OfXAndY("y(i) += " + std::to_string(task) + ";"));
  }
  const Graph graph = Found(kernels);
  std::vector<uint32_t> counts;
  for (const Fusion& fusion : graph.fusions) counts.push_back(fusion.count);
  EXPECT_THAT(counts, ElementsAre(16, 16, 8));
}

TEST(Fusions, EveryKindOfMemberCompilesForAGpuWithABatchedEntry) {
  const Operator sum = {"sum"};
  Graph graph = Found(
      {ForEach("h(i, j) = b(i, j); z(i, j) = weft::c128(i, j) * double(n(j, i));", 2,
               {Reads("b", DType::kBool, 2), Writes("h", DType::kF16, 2), Reads("n", DType::kI8, 2),
                Writes("z", DType::kC128, 2)}),
       ForEach("bins.combine(i, 1); t.combine(float(h(i, j)) + z(i, j).x);", 2,
               {Reduces("bins", {DType::kI32}, 1, sum), Reads("h", DType::kF16, 2),
                Reduces("t", {DType::kF32}, 0, sum), Reads("z", DType::kC128, 2)}),
       ForEach("t = sqrtf(t);", 0, {Writes("t", DType::kF32, 0)}),
       ForEach("y(i) = 2 * x(i);", 1, {Reads("x", DType::kF32, 1), Writes("y", DType::kF32, 1)}),
       ForEach("u.combine(y(i) * y(i));", 1,
               {Reduces("u", {DType::kF32}, 0, sum), Reads("y", DType::kF32, 1)})});
  ASSERT_EQ(graph.fusions.size(), 2);
  for (const Fusion& fusion : graph.fusions) graph.kernels[fusion.kernel].repeated = true;
  const CompiledGraph compiled = MustCompile(graph, kH100);
  for (const Fusion& fusion : graph.fusions) {
    EXPECT_EQ(compiled.facts[fusion.kernel].max_batched_threads, kGeneratedBlockThreads);
  }
}

}  // namespace
}  // namespace weft::test
