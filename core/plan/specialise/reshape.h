#pragma once

#include "core/plan/specialise/draft.h"

namespace weft {

// Deals the threads of the draft's candidates into blocks: a few threads are spread over all the
// multiprocessors, and of very many, each real thread takes several. Without `reshapes` it keeps
// the first candidate's block. Returns false if the grid would be too tall.
bool Reshape(Candidates candidates, const Tuning& tuning, bool reshapes, Draft& draft);

}  // namespace weft
