#include <gtest/gtest.h>

#include <filesystem>

#include "client/jobfile/job_file.h"
#include "client/transport/local_daemon.h"
#include "server/compiler/compiler.h"
#include "server/daemon/check/check.h"

namespace weft {
namespace {

class TwoDevicesAndNoData : public check::Catalog {
 public:
  int DeviceCount() const override { return 2; }
  absl::StatusOr<Layout> LayoutOf(const v1::DataHandle& /*handle*/) const override {
    return absl::NotFoundError("no data");
  }
  std::shared_ptr<const Module> FindModule(uint64_t /*id*/) const override { return nullptr; }
  std::shared_ptr<const check::GraphSource> FindGraph(uint64_t /*id*/) const override {
    return nullptr;
  }
};

TEST(Examples, CompileForAnH100WithNoGpu) {
  Compiler compiler({client::ProgramPath("weft-compile"),
                     std::filesystem::path(testing::TempDir()) / "kernels", 90});
  int kernels = 0;
  for (const auto& file : std::filesystem::directory_iterator("examples")) {
    // That one's library is made by nvcc.
    if (file.path().extension() != ".yaml" || file.path().stem() == "distinct") continue;
    SCOPED_TRACE(file.path());
    const auto message = client::LoadJobFile(file.path());
    ASSERT_TRUE(message.ok()) << message.status();
    const auto checked = check::CheckGraph(*message, TwoDevicesAndNoData());
    ASSERT_TRUE(checked.ok()) << checked.status();

    const auto compiled = compiler.Compile(checked->graph);

    ASSERT_TRUE(compiled.ok()) << compiled.status();
    for (const KernelCode& code : compiled->code) kernels += code.cuda.plain.path.empty() ? 0 : 1;
  }
  EXPECT_GT(kernels, 20);
}

}  // namespace
}  // namespace weft
