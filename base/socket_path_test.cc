#include "base/socket_path.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace weft {
namespace {

namespace fs = std::filesystem;

class DefaultAddress : public ::testing::Test {
 protected:
  static std::string AddSocket(const fs::path& directory) {
    fs::create_directory(directory);
    fs::permissions(directory, fs::perms::owner_all);
    std::ofstream(directory / "weft.sock").put('\n');
    return "unix:" + (directory / "weft.sock").string();
  }

  void SetUp() override { ASSERT_TRUE(fs::create_directory(root_)); }
  void TearDown() override { fs::remove_all(root_); }

  const fs::path root_ = fs::path(::testing::TempDir()) / ("sockets-" + std::to_string(getpid()));
  const SocketDirectories places_{root_ / "a", root_ / "b", root_ / "c"};
};

TEST_F(DefaultAddress, IsTheFirstSocketThatExists) {
  EXPECT_EQ(FindSocket(places_), std::nullopt);
  for (const fs::path& directory : {places_.temporary, places_.runtime, places_.system}) {
    const std::string address = AddSocket(directory);
    EXPECT_EQ(FindSocket(places_), address);
  }
}

TEST_F(DefaultAddress, IsNeverInATemporaryDirectoryThatOthersCanChange) {
  AddSocket(places_.temporary);
  fs::permissions(places_.temporary, fs::perms::all);
  EXPECT_EQ(FindSocket(places_), std::nullopt);

  fs::remove_all(places_.temporary);
  AddSocket(root_ / "elsewhere");
  fs::create_directory_symlink(root_ / "elsewhere", places_.temporary);
  EXPECT_EQ(FindSocket(places_), std::nullopt);
}

}  // namespace
}  // namespace weft
