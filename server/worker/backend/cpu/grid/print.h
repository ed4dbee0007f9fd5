#pragma once

namespace weft::cpu {

// CUDA's vprintf, to standard output. Each value is at the next multiple of its own size. Returns
// how many values it used, as on a GPU.
int Print(const char* format, const char* values);

}  // namespace weft::cpu
