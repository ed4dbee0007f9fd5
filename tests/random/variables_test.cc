#include <memory>

#include "tests/support/fixture.h"

namespace weft::test {
namespace {

class ModuleVariables : public DaemonTest {};
WEFT_ON_EACH_BACKEND(ModuleVariables);

TEST_P(ModuleVariables, AreNotMixedUpBetweenJobsThatShareOnlyTheirModule) {
  constexpr char kJob[] = R"yaml(
modules:
  - source: |
      __device__ int step;
      __global__ void set(int value) { step = value; }
      __global__ void add(int* total) { *total += step; }
params:
  mine: {dtype: i32}
data:
  total: {dtype: i32, fill: 0}
tasks:
  - {kernel: set, grid: [1], block: [1], args: [{param: mine}]}
  - {kernel: add, grid: [1], block: [1], args: [{update: total}]}
  - {signal: paused}
  - {await: go}
  - {kernel: add, grid: [1], block: [1], args: [{update: total}]}
outputs: [total]
)yaml";
  const uint64_t graphs[] = {Register(kJob), Register(kJob)};
  const std::unique_ptr<client::RunStream> stream = connection().OpenRunStream();
  for (const int mine : {1, 2}) {
    v1::RunOptions options;
    options.set_tag(mine);
    (*options.mutable_parameters())["mine"].set_integer(mine);
    ASSERT_TRUE(stream->Send(graphs[mine - 1], options));
  }

  // Were the second job free to start, it would set the variable by the time these are done.
  Must(connection().Await("paused"));
  for (int run = 0; run < 5; ++run) {
    ASSERT_THAT(Run("{data: {x: {dtype: i32, fill: 1}}, tasks: [], outputs: [x]}"), Succeeded());
  }
  Must(connection().Signal("go"));
  Must(connection().Signal("go"));

  for (int left = 2; left > 0; --left) {
    const client::JobResult job = Must(stream->ReceiveJob());
    ASSERT_THAT(job, Succeeded());
    EXPECT_EQ(job.outputs.at("total").As<int32_t>()[0], 2 * static_cast<int>(job.tag));
  }
}

}  // namespace
}  // namespace weft::test
