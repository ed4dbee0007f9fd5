#include "server/daemon/store/database.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace weft::store {
namespace {

using testing::HasSubstr;

absl::StatusOr<std::unique_ptr<Database>> Open() {
  return Database::Open(
      testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name(),
      {"CREATE TABLE things (bytes BLOB)", ""});
}

TEST(Database, ARowPastTheLimitIsRefusedWithTheLimit) {
  const auto database = Open();
  ASSERT_TRUE(database.ok()) << database.status();

  const absl::Status status = (*database)->Run("INSERT INTO things VALUES (zeroblob(1000000001))");

  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(status.message(), HasSubstr("at most 1000000000 bytes"));
  EXPECT_TRUE((*database)->Run("INSERT INTO things VALUES (zeroblob(1))").ok());
}

TEST(Database, AFileThatIsInUseIsSaidToBeLocked) {
  const auto first = Open();
  ASSERT_TRUE(first.ok()) << first.status();

  EXPECT_THAT(Open().status().message(), HasSubstr("another program has locked"));
}

}  // namespace
}  // namespace weft::store
