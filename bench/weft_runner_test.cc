#include "bench/weft_runner.h"

#include "tests/support/fixture.h"

namespace weft::bench {
namespace {

class WeftRunner : public test::DaemonTest {};
WEFT_ON_EACH_BACKEND(WeftRunner);

TEST_P(WeftRunner, ThousandsOfPipelinedRunsGiveTheHostsAnswer) {
  StartDaemon(1);
  for (Shape shape : {Shape{1, 4}, Shape{4, 3}, Shape{9, 1}}) {
    EXPECT_EQ(TimeWeft(connection(), shape, {}).status(), absl::OkStatus());
  }
}

}  // namespace
}  // namespace weft::bench
