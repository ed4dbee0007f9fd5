#include "client/library/session.h"

#include <gtest/gtest.h>

namespace weft::inline library::detail {
namespace {

TEST(Address, ANameThatOnlyLooksLikeLoopbackIsNot) {
  EXPECT_TRUE(IsLoopback("127.0.0.1:7000"));
  EXPECT_TRUE(IsLoopback("[::1]:7000"));
  EXPECT_FALSE(IsLoopback("127.0.0.1.example.org:7000"));
  EXPECT_FALSE(IsLoopback("localhost.example.org:7000"));
}

}  // namespace
}  // namespace weft::inline library::detail
