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
Graph WithTasks(std::vector<Kernel> kernels, std::vector<Module> modules = {}) {
  Graph graph = GraphOf(std::move(modules), std::move(kernels));
  const size_t count = graph.kernels.size();
  for (uint32_t number = 0; number < count; ++number) {
    const auto code = std::get<ForEachKernel>(graph.kernels[KernelId{number}].code);
    std::vector<Relocation> relocations;
    std::string bytes;
    for (uint32_t d = 0; d < code.rank; ++d) bytes += Pack(1L, 4L);
    Task task;
    for (const BodyName& name : code.names) {
      const auto known = std::ranges::find(graph.variables, name.name, &Variable::name);
      Operand operand{{static_cast<VariableId>(known - graph.variables.begin())}};
      if (known == graph.variables.end())
        graph.variables.Add({name.name, {name.type, Extents(name.rank, 8)}});
      if (name.kind == BodyName::Kind::kWrite) operand.access = Access::kUpdate;
      if (name.kind == BodyName::Kind::kReduce) {
        operand.access = Access::kReduce;
        operand.reduction =
            graph.reductions.Add({.fold = graph.kernels.Add(Fold(name.type, name.op))});
      }
      relocations.push_back({.at = static_cast<uint32_t>(bytes.size()),
                             .index = static_cast<uint32_t>(task.operands.size())});
      for (uint32_t word = 0; word <= name.rank; ++word) bytes += Pack(word == 0 ? 0L : 8L);
      task.operands.push_back(operand);
    }
    task.work = ForEachTask{KernelId{number}, 1, graph.argument_pool.Keep(bytes, relocations)};
    graph.body.push_back(graph.tasks.Add(std::move(task)));
  }
  return graph;
}

Graph Found(std::vector<Kernel> kernels, std::vector<Module> modules = {}) {
  return Analysed(WithTasks(std::move(kernels), std::move(modules)));
}

Kernel OfXAndY(std::string body) {
  return ForEach(std::move(body), 1, {Reads("x", DType::kF32, 1), Writes("y", DType::kF32, 1)});
}

// Each body must be simple, and have these reaches in x and y.
void ExpectReaches(Reach x, Reach y, const std::vector<std::string>& bodies,
                   std::vector<Module> modules = {}) {
  std::vector<Kernel> kernels;
  std::ranges::transform(bodies, std::back_inserter(kernels), OfXAndY);
  const Graph graph = Found(kernels, std::move(modules));
  for (size_t at = 0; at < bodies.size(); ++at) {
    const auto& names = std::get<ForEachKernel>(graph.kernels.at(at).code).names;
    EXPECT_EQ(std::tuple(graph.kernels.at(at).simple, names[0].reach, names[1].reach),
              std::tuple(true, x, y))
        << bodies[at];
  }
}

std::string Objection(std::string body, std::vector<Module> modules = {}) {
  const Graph graph = Found({OfXAndY(std::move(body))}, std::move(modules));
  return graph.kernels.front().simple ? "" : graph.fusion_barrier_reasons.at(0);
}

TEST(SimpleCode, AnArrayIsAssignedOnlyIfThatSurelyHappensBeforeAnyUse) {
  ExpectReaches(
      Reach::kOwnElement, Reach::kAssigned,
      {"y(i) = x(i);", "float a = x(i), b = i; y(i) = a * b; y(i) += 1;", "y(i) = sinf(x(i - 0));",
       "if (x(i) > 0) y(i) = 1; else y(i) = expf(x(i));", "auto z = x; y(i) = z(i);",
       "auto& a = x(i); y(i) = weft::uniform(1, i) + a;", "[=](long long k) { y(k) = x(k); }(i);"});
  ExpectReaches(
      Reach::kOwnElement, Reach::kOwnElement,
      {"y(i) += x(i);", "y(i) = y(i) + x(i);", "if (x(i)) y(i) = 1;", "if (x(i)) return; y(i) = 1;",
       "if (x(i)) {} else y(i) = 1;", "*(short*)&y(i) = x(i);"});
}

TEST(SimpleCode, AnyOtherUseOfAnArrayMayReachAllOfIt) {
  ExpectReaches(
      Reach::kAnywhere, Reach::kAssigned,
      {"y(i) = x(i) + x(i + 1);", "y(i) = x.data()[i];", "y(i) = x(0);", "y(i) = (&x(i))[1];",
       "y(i) = (&x(0))[i];", "y(i) = (&x(i - 1))[1];", "y(i) = x(i) + (&x(i) - x.data());",
       "float a; { int i = 0; a = x(i); } y(i) = a;", "y(i) = ((const float*)(size_t)&x(i))[2];"});
}

TEST(SimpleCode, ABodyThatDoesMoreThanComputeIsNotSimple) {
  EXPECT_THAT(Objection("y(i) = threadIdx.x;"), HasSubstr("reads %tid"));
  EXPECT_THAT(Objection("printf(\"%f\", x(i));"), HasSubstr("prints"));
  EXPECT_THAT(Objection("static int n; y(i) = ++n;"), HasSubstr("variable"));
  EXPECT_THAT(Objection("atomicAdd(&y(0), x(i));"), HasSubstr("atomic"));
  EXPECT_THAT(Objection("for (float a = x(i); a > 1; a /= 3) y(i) = a;"), HasSubstr("loop"));
  EXPECT_THAT(Objection("\n#define K 0\ny(i) = K;"), HasSubstr("directive"));
}

TEST(SimpleCode, AModulesFunctionsAndMacrosCountByWhatTheyDo) {
  const std::string body = "y(i) = f(x(i));";
  ExpectReaches(Reach::kOwnElement, Reach::kAssigned, {body},
                {Source("#define K 2\n__device__ float f(float v) { return K * v; }")});
  ExpectReaches(Reach::kAnywhere, Reach::kAssigned, {body},
                {Source("__device__ float f(const float& v) { return (&v)[1]; }")});
  ExpectReaches(Reach::kAnywhere, Reach::kAssigned, {body}, {Source("#define f(v) x(i + 1)")});
  Module fast = Source("__device__ float f(float v) { return sinf(v); }");
  fast.flags = {"--use_fast_math"};
  EXPECT_THAT(Objection(body, {fast}), HasSubstr("flags"));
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
  Graph graph = WithTasks(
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
  // A second copy of each run makes its kernel a repeated one.
  for (const Task& task : std::vector(graph.tasks.begin(), graph.tasks.end())) {
    if (graph.tasks.size() == 5) graph.body.push_back(graph.tasks.Add({JoinTask{}}));
    graph.body.push_back(graph.tasks.Add(task));
  }
  const CompiledGraph compiled = Compiler(OptionsFor(kH100)).Compile(graph).value();
  ASSERT_EQ(graph.fusions.size(), 4);
  for (const Fusion& fusion : graph.fusions) {
    EXPECT_EQ(compiled.facts[fusion.kernel].max_batched_threads, kGeneratedBlockThreads);
  }
}

}  // namespace
}  // namespace weft::test
