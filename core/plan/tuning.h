#pragma once

#include <cstdint>

namespace weft {

// The choices with which a plan is specialised. They change its speed and never its result, so a
// few tunings are timed on real runs, and the fastest is kept.
struct Tuning {
  // These two are the device's.
  uint32_t multiprocessors = 1;
  uint32_t shared_bytes = 0;  // The most that a block can have.

  double plain_microseconds = 0;  // How long the job takes as it is; 0 if that is unknown.

  uint32_t items = 1;  // How many of a large launch's threads one thread stands for.
  // How many instructions a loop may grow to, where there are too few threads to hide its waits.
  uint32_t unrolled_instructions = 0;
  // A launch may become a stage of one block, or of a tiled kernel, that is estimated to take this
  // many times as long. With 0 there are none.
  double one_block_margin = 0;
  double tile_margin = 0;
  uint32_t tile_items = 4;      // The cells of a tile that one thread has, where the tile allows.
  bool triggers_early = false;  // A short launch lets the next one get ready as soon as it starts.
};

}  // namespace weft
