#include "server/compiler/cache.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <string>

#include "server/compiler/files.h"

namespace weft {
namespace {

TEST(FileCache, MakesRoomByRemovingWhatIsNeitherHeldNorRecent) {
  const ScratchDirectory directory(testing::TempDir() + "weft-files-" + std::to_string(getpid()));
  constexpr uint64_t kCapacity = 100'000;
  FileCache cache(directory.path(), kCapacity);
  const FileCache::File held = cache.Put("held", "kept").value();
  for (int number = 0; number < 30; ++number) {
    const std::string path = *cache.Put(std::to_string(number), std::string(10'000, 'x')).value();
    std::filesystem::last_write_time(
        path, std::filesystem::file_time_type::clock::now() + std::chrono::seconds(number));
  }

  uint64_t bytes = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(directory.path())) {
    if (file.is_regular_file()) bytes += file.file_size();
  }
  EXPECT_LE(bytes, kCapacity);
  EXPECT_EQ(ReadWholeFile(*held).value(), "kept");
  EXPECT_EQ(cache.Find("0"), nullptr);
  EXPECT_NE(cache.Find("29"), nullptr);
}

}  // namespace
}  // namespace weft
