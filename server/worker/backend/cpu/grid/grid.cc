#include "server/worker/backend/cpu/grid/grid.h"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/partitioner.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <latch>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "server/protocol/cpu_abi.h"
#include "server/worker/backend/cpu/grid/block.h"

namespace weft {
namespace {

// Less work than this would finish before another thread had woken.
constexpr double kNanosecondsWorthSharing = 20'000;
// Each block of a cooperative launch is an OS thread.
constexpr uint64_t kMaxCooperativeBlocks = 4096;

class FirstFailure {
 public:
  bool any() const { return any_.load(std::memory_order_relaxed); }
  const std::atomic<bool>& flag() const { return any_; }
  void Add(const absl::Status& status) {
    if (!status.ok() && !any_.exchange(true)) status_ = status;
  }
  // Call this only after joining the threads that may add a failure.
  const absl::Status& status() const { return status_; }

 private:
  std::atomic<bool> any_ = false;
  absl::Status status_;
};

// The blocks of all of a launch's rows, numbered as one sequence.
class Launch {
 public:
  Launch(const cpu::Entry& entry, const LaunchShape& shape, uint32_t rows, std::string_view bytes)
      : entry_(entry), shape_(shape) {
    if (rows == 0) AddRow(shape.grid, bytes.data());
    rows_.reserve(rows);
    for (uint32_t row = 0; row < rows; ++row) {
      const char* start = bytes.data() + bytes.size() / rows * row;
      RowHeader header;
      std::memcpy(&header, start, sizeof header);
      if (header.blocks != 0) AddRow(header.grid, start + sizeof header);
    }
  }

  uint64_t blocks() const { return rows_.empty() ? 0 : rows_.back().end; }

  absl::Status Run(uint64_t begin, uint64_t end, const FirstFailure& failure,
                   void* grid_workspace = nullptr) const {
    cpu::BlockRunner& runner = cpu::BlockRunner::OfThisThread();
    const Dim3 block = entry_.loop_pieces == 0 ? shape_.block : Dim3{};
    for (auto row = std::ranges::upper_bound(rows_, begin, {}, &Row::end); begin < end; ++row) {
      const uint64_t stop = std::min(end, row->end);
      const uint64_t row_begin = row->end - row->grid.Volume();
      WEFT_RETURN_IF_ERROR(runner.Run(entry_,
                                      {.arguments = row->arguments,
                                       .grid = {row->grid.x, row->grid.y, row->grid.z},
                                       .block = {block.x, block.y, block.z},
                                       .first_block = begin - row_begin,
                                       .end_block = stop - row_begin,
                                       .dynamic_shared_bytes = shape_.shared_bytes,
                                       .grid_workspace = grid_workspace},
                                      failure.flag()));
      begin = stop;
    }
    return absl::OkStatus();
  }

 private:
  struct Row {
    Dim3 grid;
    const char* arguments;
    uint64_t end;
  };

  void AddRow(Dim3 grid, const char* arguments) {
    if (entry_.loop_pieces != 0) grid.y = entry_.loop_pieces;
    rows_.push_back({grid, arguments, blocks() + grid.Volume()});
  }

  const cpu::Entry& entry_;
  const LaunchShape& shape_;
  absl::InlinedVector<Row, 1> rows_;
};

// Each thread starts on the same blocks in every launch, whose data its cache may still hold, and
// then helps the others. oneTBB's own partitioners either lose that or don't balance.
class Shares {
 public:
  Shares(uint64_t blocks, uint64_t threads) : blocks_(blocks), taken_(threads) {}

  absl::Status RunFrom(uint64_t own, const Launch& launch, const FirstFailure& failure) {
    const uint64_t bites = taken_.size() * kBites;
    for (uint64_t turn = 0; turn < taken_.size(); ++turn) {
      const uint64_t share = (own + turn) % taken_.size();
      std::atomic<uint64_t>& taken = taken_[share].bites;
      while (taken.load(std::memory_order_relaxed) < kBites && !failure.any()) {
        const uint64_t bite = taken.fetch_add(1, std::memory_order_relaxed);
        if (bite >= kBites) break;
        const uint64_t at = share * kBites + bite;
        WEFT_RETURN_IF_ERROR(launch.Run(Start(at, bites), Start(at + 1, bites), failure));
      }
    }
    return absl::OkStatus();
  }

 private:
  static constexpr uint64_t kBites = 8;

  struct alignas(128) Taken {
    std::atomic<uint64_t> bites = 0;
  };

  uint64_t Start(uint64_t bite, uint64_t bites) const {
    return blocks_ / bites * bite + blocks_ % bites * bite / bites;
  }

  const uint64_t blocks_;
  std::vector<Taken> taken_;
};

absl::Status RunCooperatively(const Launch& launch) {
  if (launch.blocks() > kMaxCooperativeBlocks) {
    return absl::InvalidArgumentError(absl::StrCat("a cooperative launch on the CPU has at most ",
                                                   kMaxCooperativeBlocks, " blocks, not ",
                                                   launch.blocks()));
  }
  FirstFailure failure;
  uint32_t workspace[2] = {};  // The second word is the barrier.
  std::latch all_started(1);   // No block runs unless all can.
  std::vector<std::jthread> threads;
  try {
    for (uint64_t block = 0; block < launch.blocks(); ++block) {
      threads.emplace_back([&, block] {
        all_started.wait();
        if (!failure.any()) failure.Add(launch.Run(block, block + 1, failure, workspace));
      });
    }
  } catch (const std::system_error& error) {
    failure.Add(absl::ResourceExhaustedError(
        absl::StrCat("starting a thread for each block of a cooperative launch: ", error.what())));
  }
  all_started.count_down();
  threads.clear();
  return failure.status();
}

absl::Status CheckBlock(const cpu::Entry& kernel, const LaunchShape& shape) {
  const uint32_t most = kernel.max_threads == 0 ? cpu::kMaxBlockThreads : kernel.max_threads;
  if (shape.block.Volume() == 0 || shape.block.Volume() > most) {
    return absl::InvalidArgumentError(absl::StrCat("its block has ", shape.block.Volume(),
                                                   " threads, but this kernel allows 1 to ", most));
  }
  if (const auto [x, y, z] = kernel.required_block; x != 0 && shape.block != Dim3{x, y, z}) {
    return absl::InvalidArgumentError(
        absl::StrCat("this kernel needs a block of [", x, ", ", y, ", ", z, "]"));
  }
  if (shape.shared_bytes <= cpu::kDynamicSharedBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("on the CPU a block has at most ",
                                                 cpu::kDynamicSharedBytes,
                                                 " bytes of dynamic shared memory"));
}

}  // namespace

absl::Status RunGrid(void* entry, const LaunchShape& shape, uint32_t rows, std::string_view bytes) {
  if (shape.cluster != Dim3{}) {
    return absl::InvalidArgumentError("the CPU can't run a launch with clusters");
  }
  cpu::Entry& kernel = *static_cast<cpu::Entry*>(entry);
  WEFT_RETURN_IF_ERROR(CheckBlock(kernel, shape));
  const Launch launch(kernel, shape, rows, bytes);
  const uint64_t blocks = launch.blocks();
  if (blocks == 0) return absl::OkStatus();
  if (shape.cooperative) return RunCooperatively(launch);
  FirstFailure failure;
  if (blocks == 1) return launch.Run(0, 1, failure);

  std::atomic<uint64_t> nanoseconds = 0;
  const auto timed = [&](const auto& run) {
    const auto start = std::chrono::steady_clock::now();
    failure.Add(run());
    nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  };
  const std::atomic_ref<unsigned> estimate(kernel.block_nanoseconds);
  const double expected = static_cast<double>(blocks) * estimate.load(std::memory_order_relaxed);
  if (expected != 0 && expected < kNanosecondsWorthSharing) {
    timed([&] { return launch.Run(0, blocks, failure); });
  } else {
    const uint64_t threads = std::min<uint64_t>(blocks, tbb::this_task_arena::max_concurrency());
    Shares shares(blocks, threads);
    const auto take_part = [&](uint64_t) {
      const uint64_t own = tbb::this_task_arena::current_thread_index();
      timed([&] { return shares.RunFrom(own, launch, failure); });
    };
    tbb::parallel_for(uint64_t{0}, threads, take_part, tbb::static_partitioner());
  }
  estimate.store(std::clamp<uint64_t>(nanoseconds / blocks, 1, UINT32_MAX),
                 std::memory_order_relaxed);
  return failure.status();
}

}  // namespace weft
