// Other ways to launch the same work.
#pragma once

#include <string>

#include "tests/random/dice.h"
#include "weft/v1/graph.pb.h"

namespace weft::test {

// Of a library whose function `captured_blend` launches the vocabulary's `blend`.
std::string CaptureSource();

// Often has a graph launched from the device if it can be. With a library, which needs a GPU, it
// also turns some kernels into captures, and gives others clusters.
void VaryLaunches(Dice& dice, const std::string& capture_library, v1::Graph& graph);

}  // namespace weft::test
