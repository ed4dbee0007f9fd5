#include "server/daemon/rpc/socket.h"

#include <gtest/gtest.h>

namespace weft::api {
namespace {

namespace fs = std::filesystem;

TEST(PrivateDirectory, IsMadeOnceAndRefusedIfOthersCouldReachIt) {
  const fs::path directory = fs::path(testing::TempDir()) / ("private-" + std::to_string(getpid()));
  EXPECT_TRUE(MakePrivateDirectory(directory).ok());
  EXPECT_TRUE(MakePrivateDirectory(directory).ok());
  EXPECT_EQ(fs::status(directory).permissions(), fs::perms::owner_all);

  fs::create_directory_symlink(directory, directory / "link");
  EXPECT_TRUE(absl::IsPermissionDenied(MakePrivateDirectory(directory / "link")));

  fs::permissions(directory, fs::perms::others_exec, fs::perm_options::add);
  EXPECT_TRUE(absl::IsPermissionDenied(MakePrivateDirectory(directory)));
  fs::remove_all(directory);
}

}  // namespace
}  // namespace weft::api
