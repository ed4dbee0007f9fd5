// Calls as parts of graphs: in loops, and run again with other operands.

#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/calls/batch.h"

namespace weft::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Pointwise;

class CallsInGraphs : public DaemonTest {};
WEFT_ON_EACH_BACKEND(CallsInGraphs);

TEST_P(CallsInGraphs, ALoopSeesTheNewValueOfAFactorAtEachPass) {
  const client::JobResult job = Run(R"(
data:
  a: {dtype: f64, values: [[1, 2], [3, 4]]}
  S:
    bundle:
      row_start: {dtype: i32, values: [0, 1, 2]}
      column: {dtype: i32, values: [1, 0]}
      value: {dtype: f64, values: [1, 2]}
  x: {dtype: f64, values: [1, 10]}
  c: {dtype: f64, shape: [2, 2], fill: 0}
  gram: {dtype: f64, shape: [2, 2], fill: 0}
  y: {dtype: f64, shape: [2], fill: 0}
  z: {dtype: f64, shape: [2], fill: 0}
  weight: {dtype: f64, fill: 0}
  more: {dtype: bool, fill: true}
tasks:
  - while: more
    limit: 10
    tasks:
      - {for_each: "weight += 1; more = weight < 4;", update: [weight], write: [more]}
      - {call: gemm, args: {a: a, b: a, c: c, alpha: weight, beta: 1}}
      - {call: syrk, args: {a: a, c: gram, alpha: weight, beta: 1}}
      - {call: gemv, args: {a: a, x: x, y: y, alpha: weight, beta: 1}}
      - {call: spmv, args: {a: S, x: x, y: z, alpha: weight, beta: 1}}
outputs: [c, gram, y, z])");
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("c").As<double>(), ElementsAre(70, 100, 150, 220));
  EXPECT_THAT(job.outputs.at("gram").As<double>(), ElementsAre(50, 0, 110, 250));
  EXPECT_THAT(job.outputs.at("y").As<double>(), ElementsAre(210, 430));
  EXPECT_THAT(job.outputs.at("z").As<double>(), ElementsAre(100, 20));
}

// A library that allocated for larger operands would be refused in a loop's body.
TEST_P(CallsInGraphs, FactorisationsOfAnySizeRunInALoop) {
  for (const int n : {3, 300, on_cuda() ? 4100 : 700}) {
    for (const bool upper : {false, true}) {
      // The factor is all ones, and solving with it turns 1, 2, 3, ... into ones.
      const client::JobResult job =
          Run(absl::StrFormat(R"(
sizes: {n: %d}
data: {a: {dtype: f64, shape: [n, n]}, b: {like: a}, error: {dtype: f64, fill: 0}}
tasks:
  - repeat: 2
    tasks:
      - {for_each: "a(i, j) = min(i, j) + 1; b(i, j) = i + 1;", over: a, write: [a, b]}
      - {call: potrf, args: {a: a, uplo: %s}}
      - {call: trsm, args: {a: a, b: b, uplo: %s, trans: %v}}
      - {for_each: "error.combine(fabs(b(i, j) - 1));", over: b, read: [b], reduce: {error: sum}}
outputs: [error])",
                              n, upper ? "upper" : "lower", upper ? "upper" : "lower", upper));
      ASSERT_THAT(job, Succeeded()) << n;
      EXPECT_THAT(job.outputs.at("error").As<double>(), ElementsAre(DoubleNear(0, 1e-6))) << n;
    }
  }
}

TEST_P(CallsInGraphs, SortScanAndFftRunInALoop) {
  const client::JobResult job = Run(R"(
data:
  keys: {dtype: i8, values: [3, -5, 1]}
  sums: {like: keys}
  x: {dtype: c128, values: [1, 2, 3]}
  y: {like: x}
  z: {like: x}
tasks:
  - repeat: 2
    tasks:
      - {call: sort, args: {keys: keys}}
      - {call: scan, args: {x: keys, y: sums}}
      - {copy: sums, to: keys}
      - {call: fft, args: {x: x, y: y}}
      - {call: fft, args: {x: y, y: z}}
      - {call: ifft, args: {x: z, y: x}}
outputs: [keys, x])");
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("keys").As<int8_t>(), ElementsAre(-5, -9, -10));
  // Two transforms reverse a signal and multiply it by its length.
  EXPECT_THAT(job.outputs.at("x").As<double>(),
              Pointwise(DoubleNear(1e-12), {3., 0., 9., 0., 6., 0.}));
}

TEST_P(CallsInGraphs, PotrfThatFailsInOnePassFailsTheJobThoughLaterPassesWouldNot) {
  EXPECT_THAT(Run(R"(
data: {a: {dtype: f32, shape: [1, 1]}}
tasks:
  - repeat: 4
    index: pass
    tasks:
      - {for_each: "a(0, 0) = pass == 1 ? -1 : 1;", write: [a]}
      - {name: factorise, call: potrf, args: {a: a}})"),
              EndedAs(v1::FAILED, "not positive definite"));
}

TEST_P(CallsInGraphs, EachRunHasItsOwnParametersAndBindings) {
  const uint64_t graph = Register(R"(
params: {scale: {dtype: f32, value: 1}}
data:
  a: {dtype: f32, values: [[1, 0], [1, 1]]}
  x: {dtype: f32, shape: [2], fill: 0}
  y: {like: x}
  sums: {like: x}
tasks:
  - {call: gemv, args: {a: a, x: x, y: y, alpha: scale}}
  - {call: scan, args: {x: x, y: sums}}
outputs: [y, sums])");
  for (int run = 1; run <= 6; ++run) {
    const std::string name = absl::StrFormat("x%d", run);
    Put(name, client::MakeLayout(v1::F32, {2}), Encode("f32", {1.0 * run, 10}));
    v1::RunOptions options;
    (*options.mutable_bindings())["x"] = client::ByName(name);
    (*options.mutable_parameters())["scale"].set_integer(-run);
    const client::JobResult job = Run(graph, options);
    ASSERT_THAT(job, Succeeded());
    EXPECT_THAT(job.outputs.at("y").As<float>(), ElementsAre(-run * run, -run * (run + 10)));
    EXPECT_THAT(job.outputs.at("sums").As<float>(), ElementsAre(run, run + 10));
  }
}

// Long sums into small results are the products that use their workspace.
TEST_P(CallsInGraphs, CallsThatRunSideBySideDoNotDisturbEachOther) {
  const client::JobResult job = Run(R"yaml(
sizes: {count: 24, depth: 16384}
data:
  A: {dtype: f32, shape: [count * 8, depth], tile: [8, depth]}
  C: {dtype: f32, shape: [count * 8, 8], tile: [8, 8], fill: 0}
tasks:
  - for: t
    range: count
    place: device:0
    tasks:
      - {for_each: "a(i, j) = t;", over: [8, depth], write: {a: "A.tile(t, 0)"}}
  - repeat: 5
    tasks:
      - for: t
        range: count
        place: device:0
        tasks:
          - {call: gemm, args: {a: "A.tile(t, 0)", b: "A.tile(t, 0)", c: "C.tile(t, 0)", trans_b: true}}
outputs: [C])yaml");
  ASSERT_THAT(job, Succeeded());
  const std::vector<float> c = job.outputs.at("C").As<float>();
  for (int t = 0; t < 24; ++t) {
    EXPECT_THAT(std::vector(c.begin() + 64 * t, c.begin() + 64 * (t + 1)), Each(16384 * t * t));
  }
}

TEST_P(CallsInGraphs, ACallMayRunOnTheHost) {
  const client::JobResult job = Run(R"(
data: {a: {dtype: f64, values: [[1, 2], [3, 4]]}, b: {like: a}, c: {like: a}}
tasks:
  - {call: gemm, args: {a: a, b: a, c: b}, place: host}
  - {call: gemm, args: {a: a, b: b, c: c}, place: "device:1"}
outputs: [c])");
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("c").As<double>(), ElementsAre(37, 54, 81, 118));
}

}  // namespace
}  // namespace weft::test
