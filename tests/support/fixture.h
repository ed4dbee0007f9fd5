// A fixture for tests of a real daemon, on each back end:
//
//   class Copies : public DaemonTest {};
//   WEFT_ON_EACH_BACKEND(Copies);
//
//   TEST_P(Copies, MayOverlap) {
//     const client::JobResult job = Run("data: ...");
//     ASSERT_THAT(job, Succeeded());
//     EXPECT_THAT(job.outputs.at("x").As<int32_t>(), ElementsAre(1, 1, 2));
//   }
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "client/transport/connection.h"
#include "client/transport/local_daemon.h"
#include "tests/support/program.h"

namespace weft::client {
void PrintTo(const JobResult& job, std::ostream* out);
}  // namespace weft::client

namespace weft::test {

enum class Backend : uint8_t { kCpu, kCuda };
void PrintTo(Backend backend, std::ostream* out);

// The cuda half reports skipped unless WEFT_TEST_CUDA=1.
#define WEFT_ON_EACH_BACKEND(suite)                                                            \
  INSTANTIATE_TEST_SUITE_P(                                                                    \
      On, suite, ::testing::Values(::weft::test::Backend::kCpu, ::weft::test::Backend::kCuda), \
      ::testing::PrintToStringParamName())

MATCHER(Succeeded, "") { return arg.state == v1::SUCCEEDED; }

MATCHER_P2(EndedAs, state, text, "") {
  return arg.state == state && arg.status.message().contains(text);
}

// For a step that a test can't go on without: throws, which fails the test with the message.
void Must(const absl::Status& status);
template <typename T>
T Must(absl::StatusOr<T> value) {
  Must(value.status());
  return *std::move(value);
}

// Asks until `condition` holds. False if it doesn't within a minute.
bool Eventually(const std::function<bool()>& condition);

// Each test gets a daemon of its own, started at first use. The daemons of a process share a
// kernel cache.
class DaemonTest : public ::testing::TestWithParam<Backend> {
 protected:
  DaemonTest();
  ~DaemonTest() override;
  void SetUp() override;

  bool on_cuda() const { return GetParam() == Backend::kCuda; }
  std::string DeviceList(int count) const;  // "cpu,cpu" or "cuda:0,cuda:0".

  // In place of the default, which has two devices. Ends the last daemon, if there is one.
  void StartDaemon(int devices, client::LocalDaemon::Options options = {});
  client::LocalDaemon& daemon();
  client::Connection& connection();
  uint64_t session_id();

  // The test's own directory, where a job's files are looked for.
  const std::filesystem::path& directory() const { return directory_.path(); }
  std::string WriteFile(const std::string& name, std::string_view content);  // Returns its path.

  // These load `yaml` as "job.yaml" in directory(). A job that the loader or the call refuses
  // comes back from Run() as REFUSED.
  absl::StatusOr<v1::Graph> Load(std::string_view yaml);
  uint64_t Register(std::string_view yaml);
  client::JobResult Run(std::string_view yaml, const v1::RunOptions& options = {});
  client::JobResult Run(uint64_t graph_id, const v1::RunOptions& options = {});

  // Stores named data.
  v1::DataInfo Put(const std::string& name, const v1::Layout& layout, std::string_view bytes);

  // The `weft` program, with WEFT_SERVER naming this test's daemon.
  ProgramResult Weft(std::vector<std::string> arguments);
  std::unique_ptr<Program> StartWeft(std::vector<std::string> arguments);

 private:
  client::TempDirectory directory_;
  std::unique_ptr<client::LocalDaemon> daemon_;
  std::optional<client::Connection> connection_;
  std::unique_ptr<client::Session> session_;
};

}  // namespace weft::test
