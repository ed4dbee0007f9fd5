#include "client/library/address.h"

#include <gtest/gtest.h>

#include <fstream>

#include "client/transport/temp_directory.h"

namespace weft::client {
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

  const TempDirectory root_ = TempDirectory::Create().value();
  const SocketDirectories places_{root_.path() / "a", root_.path() / "b", root_.path() / "c"};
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
  AddSocket(root_.path() / "elsewhere");
  fs::create_directory_symlink(root_.path() / "elsewhere", places_.temporary);
  EXPECT_EQ(FindSocket(places_), std::nullopt);
}

TEST(Address, ANameThatOnlyLooksLikeLoopbackIsNot) {
  EXPECT_TRUE(IsLoopback("127.0.0.1:7000"));
  EXPECT_TRUE(IsLoopback("[::1]:7000"));
  EXPECT_FALSE(IsLoopback("127.0.0.1.example.org:7000"));
  EXPECT_FALSE(IsLoopback("localhost.example.org:7000"));
}

}  // namespace
}  // namespace weft::client
