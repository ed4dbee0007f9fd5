#include <gtest/gtest.h>

#include "tools/embed_sample.h"

namespace weft {
namespace {

TEST(EmbedFiles, KeepsTheNameAndEveryByte) {
  ASSERT_EQ(SampleFiles().size(), 1);
  EXPECT_EQ(SampleFiles()[0].name, "testdata/sample.txt");
  EXPECT_EQ(SampleFiles()[0].content, "say \"hi\" \\n )\" $HOME\né\n");
}

}  // namespace
}  // namespace weft
