// A kernel that is generated for one plan. It does the work of one or more launches, its *stages*,
// with their own instructions, and with whatever the plan knows of them as constants.
//
// Its parameters are a pointer for each array and then for each array's target, its argument words
// as one struct (never empty), and the address of a predicate, which may be null.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/graph/ids.h"
#include "core/graph/kernel.h"

namespace weft {

struct SpecialisedKernel {
  // In a loop's pass p, this is constant + step * p, plus an argument word if it has one.
  struct Number {
    int64_t constant = 0;
    int64_t step = 0;
    std::optional<uint32_t> argument;
    bool is_table = false;  // The word is the one p places after `argument`.

    bool operator==(const Number&) const = default;
  };

  // A box of threads, x first. A kernel's thread is at blockIdx * blockDim + threadIdx. A body's is
  // at its indices, the last one first, less the range's beginning.
  struct Box {
    std::array<Number, 3> first;
    std::array<Number, 3> last;

    bool operator==(const Box&) const = default;
  };

  // Eight bytes of a stage's arguments.
  struct Word {
    Number number;
    std::optional<uint32_t> array;  // If set, the word is a pointer, so far into that array.

    bool operator==(const Word&) const = default;
  };

  struct Stage {
    // A copy's words are its target and its source, and a fill's are its target and two of value.
    enum class Kind : uint8_t { kKernel, kBody, kCopy, kFill };

    Kind kind = Kind::kKernel;
    KernelId kernel{};
    uint32_t unit_bytes = 0;  // What each thread of a copy or a fill moves.
    std::vector<Word> words;
    Dim3 block;
    std::array<Number, 3> grid;  // Zeros unless it is needed.
    Box box;                     // The threads outside it do nothing.
    bool keeps_blocks = false;   // Its threads work together, so they run in blocks as launched.
    bool is_flat = false;        // Its box is one row.
    bool follows_barrier = false;
    // In a tile, a thread's coordinate d is origin[d] plus the cell's coordinates times axes[d].
    std::array<int64_t, 3> origin{};
    std::array<std::array<int64_t, 3>, 3> axes{};

    bool operator==(const Stage&) const = default;
  };

  struct Loop {
    Number passes;
    std::vector<Stage> stages;

    bool operator==(const Loop&) const = default;
  };

  // One buffer. No two overlap if either is written.
  struct Array {
    enum class Home : uint8_t { kMemory, kSharedMemory, kRegisters };

    bool is_written = false;
    // The rest is for an array that is held on the chip while the kernel runs.
    Home home = Home::kMemory;
    uint32_t bytes = 0;      // Of one cell of a tile, or else of the whole array.
    uint32_t shared_at = 0;  // In the block's dynamic shared memory.
    bool is_loaded = false;
    bool is_stored = false;
    // A tile away from the edges may not need the old value, or may leave one that isn't needed.
    bool is_loaded_inside = false;
    bool is_stored_inside = false;
    bool is_mirrored = false;  // Such a tile's threads keep their own cells in registers too.
    bool has_target = false;   // It is stored in another buffer than it is loaded from.

    bool operator==(const Array&) const = default;
  };

  // The arrays of a tiled kernel all have `cells` elements, in rows and planes. A position before
  // or after a row is in the row next to it, and one before or after the array wraps around. Each
  // block holds a tile, and stores what is inside the halo, which is all that stays right.
  struct Tiling {
    int64_t cells = 0;
    std::array<int64_t, 3> domain = {1, 1, 1};
    std::array<int64_t, 3> tile = {1, 1, 1};  // With the halo on both sides.
    std::array<int64_t, 3> halo{};
    std::array<int64_t, 3> edge{};  // Cells this near an end of the domain may behave differently.
    bool wraps = false;             // Some access goes around an end of its array.

    bool operator==(const Tiling&) const = default;
  };

  enum class Schedule : uint8_t {
    kThreads,   // Each thread runs all the stages, for a few of their threads.
    kBlocks,    // Each block runs its own block of every stage.
    kOneBlock,  // One block runs every thread of one stage after another.
    kTiles,
  };

  Schedule schedule = Schedule::kThreads;
  std::vector<Array> arrays;
  std::vector<Loop> loops;
  uint32_t argument_words = 1;
  // Those words in each of its launches, as far as the plan knows them.
  std::vector<std::vector<std::optional<int64_t>>> launches;
  Dim3 block;
  Dim3 items;  // For kThreads and kTiles.
  // For kThreads: the threads to run, and those of them that probably pass every stage's tests of
  // their position.
  Box box;
  Box inner;
  Tiling tiling;
  uint32_t unrolled_instructions = 0;  // As Tuning has it.
  bool overlaps = false;               // It may start early, and waits for earlier launches itself.
  bool triggers_early = false;

  bool operator==(const SpecialisedKernel&) const = default;
};

}  // namespace weft
