#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <regex>
#include <set>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "client/jobfile/job_file.h"
#include "client/transport/local_daemon.h"
#include "server/compiler/compiler.h"
#include "server/compiler/files.h"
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

// Calls `visit` with the name of each example and the files of its kernels' plain entries.
void CompileExamples(int architecture,
                     absl::FunctionRef<void(std::string, std::vector<std::string>)> visit) {
  Compiler compiler({client::ProgramPath("weft-compile"),
                     std::filesystem::path(testing::TempDir()) / "kernels", architecture});
  for (const auto& file : std::filesystem::directory_iterator("examples")) {
    // That one's library is made by nvcc.
    if (file.path().extension() != ".yaml" || file.path().stem() == "distinct") continue;
    SCOPED_TRACE(file.path());
    const auto message = client::LoadJobFile(file.path());
    ASSERT_TRUE(message.ok()) << message.status();
    auto checked = check::CheckGraph(*message, TwoDevicesAndNoData());
    ASSERT_TRUE(checked.ok()) << checked.status();

    const auto compiled = compiler.Compile(checked->graph);

    ASSERT_TRUE(compiled.ok()) << compiled.status();
    std::vector<std::string> paths;
    for (const KernelCode& code : compiled->code)
      if (!code.cuda.plain.path.empty()) paths.push_back(code.cuda.plain.path);
    visit(file.path().stem(), paths);
  }
}

TEST(Examples, CompileForAnH100WithNoGpu) {
  size_t kernels = 0;
  CompileExamples(90, [&](const auto&, const auto& paths) { kernels += paths.size(); });
  EXPECT_GT(kernels, 20);
}

// After a change that is meant to alter the code, run this with WEFT_RECORD_PTX set to the whole
// path of testdata/ptx, and read the diff.
TEST(Examples, HaveTheRecordedPtx) {
  constexpr int kNewerThanNvrtc = 990;  // Such a GPU is given PTX.
  CompileExamples(kNewerThanNvrtc, [](const std::string& name, const auto& paths) {
    std::string text;
    std::set<std::string> seen;
    for (const std::string& path : paths)
      if (seen.insert(path).second) text += ReadWholeFile(path).value();
    // An entry is named by a hash of all that went into it, comments too.
    text = std::regex_replace(text, std::regex("weft_[0-9a-f]{32}"), "entry");
    text = std::regex_replace(text, std::regex("unit_cu_[0-9a-f]{8}"), "unit_cu_00000000");
    if (const char* folder = std::getenv("WEFT_RECORD_PTX")) {
      std::ofstream(absl::StrCat(folder, "/", name, ".ptx")) << text;
      return;
    }
    EXPECT_EQ(text,
              ReadWholeFile(absl::StrCat("tests/engine/testdata/ptx/", name, ".ptx")).value());
  });
}

}  // namespace
}  // namespace weft
