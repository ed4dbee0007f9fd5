#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace weft::test {

// Builds a library for capture with the nvcc on PATH, as docs/users/capture.md says to. Throws if
// it can't.
void BuildCaptureLibrary(const std::filesystem::path& source, const std::filesystem::path& library,
                         const std::vector<std::string>& more_flags = {});

}  // namespace weft::test
