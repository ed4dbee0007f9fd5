// Runs a simple loop in a `while` node of its own, which WeftRepeat steers; see device/control.cu.
//
// An iteration of such a node costs about 4 µs. So a loop of a few short launches has a second
// node, with an *unrolled body* of several passes. If the loop's flag clears partway through that
// body, the remaining launches find their predicates false and return.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/plan/passes/simple_loop.h"
#include "server/worker/backend/cuda/node.h"

namespace weft::cuda {

// Where and how a block is added to a graph.
struct BlockOptions {
  std::vector<CUgraphNode> after;
  bool follows_itself = false;  // True if `after` ends an earlier copy of the same block.
  bool unrolled = false;
  const device::Predicate* first_predicate = nullptr;  // For the block's first step.
  const device::Predicate* later_predicate = nullptr;  // For all other steps.
};

struct AddedBlock {
  std::vector<CUgraphNode> steps;  // Each step's node, or a stand-in for it, or null.
  std::vector<CUgraphNode> ends;
};

// Adds the block of a Run instruction to a graph.
using AddBlock =
    absl::FunctionRef<absl::StatusOr<AddedBlock>(CUgraph, uint32_t run, const BlockOptions&)>;

// Adds a kernel of device/control.cu, which takes one struct.
absl::StatusOr<CUgraphNode> AddControlKernel(QueueContext& context, const Gpu& gpu, CUgraph graph,
                                             std::span<const CUgraphNode> after, const char* name,
                                             void* arguments, uint32_t threads = 1);

class Repeater {
 public:
  // None of the body's steps may fail.
  Repeater(QueueContext& context, const Gpu& gpu, const SimpleLoop& loop, uint32_t run);

  uint32_t head() const { return loop_.head; }
  bool unrolls() const { return unrolls_; }

  // Each fills the body of a `while` node. `repeat` has what only the controller knows.
  absl::Status AddPass(CUgraph body, device::RepeatArguments repeat, AddBlock add_block) const;
  absl::Status AddUnrolledBody(CUgraph body, device::RepeatArguments repeat,
                               AddBlock add_block) const;

  // Writes to the execution queue's tables all that the next launch needs.
  void Prepare(const device::Operation& at_head, const Position& from);

 private:
  device::Loop* OnDevice() const;
  absl::Status AddRepeat(CUgraph body, const AddedBlock& last,
                         device::RepeatArguments repeat) const;

  QueueContext& context_;
  const Gpu& gpu_;
  const SimpleLoop loop_;
  const uint32_t run_;
  const bool unrolls_;
  const uint64_t offset_;
};

}  // namespace weft::cuda
