#include "server/worker/backend/cuda/calls/library.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace weft::cuda {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

TEST(Library, AMissingOneIsNamedWithWhatToDo) {
  struct Api {
    Library library{"cuAbsent", "libcuabsent.so.1"};
    Function<int> function{library, "function"};
  };
  EXPECT_THAT(Load<Api>().status().message(),
              AllOf(HasSubstr("needs cuAbsent"), HasSubstr("libcuabsent.so.1"),
                    HasSubstr("install it"), HasSubstr("place: host")));
}

TEST(Library, OneThatLacksAFunctionIsRefused) {
  struct Api {
    Library library{"the C library", "libc.so.6"};
    Function<int> present{library, "abs"};
    Function<int> absent{library, "from_a_later_version"};
  };
  EXPECT_THAT(Load<Api>().status().message(), HasSubstr("from_a_later_version"));
}

TEST(Library, ANonzeroResultIsAnErrorThatNamesTheFunction) {
  struct Api {
    Library library{"the C library", "libc.so.6"};
    Function<int> abs{library, "abs"};
  };
  const absl::StatusOr<const Api*> api = Load<Api>();
  ASSERT_TRUE(api.ok());
  EXPECT_TRUE((*api)->abs(0).ok());
  EXPECT_EQ((*api)->abs(-7).message(), "abs failed with status 7");
}

TEST(Library, EachHasItsOwnNumberForALackOfMemory) {
  EXPECT_TRUE(absl::IsResourceExhausted(LibraryStatus(3, "cublasCreate_v2")));
  EXPECT_TRUE(absl::IsResourceExhausted(LibraryStatus(2, "cufftMakePlanMany64")));
  EXPECT_TRUE(absl::IsInternal(LibraryStatus(3, "cusparseSpMV")));
}

}  // namespace
}  // namespace weft::cuda
