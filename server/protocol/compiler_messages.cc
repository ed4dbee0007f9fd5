#include "server/protocol/compiler_messages.h"

#include "server/protocol/archive.h"

namespace weft {

template struct Codec<CpuRefusal>;
template struct Codec<CpuRequest>;
template struct Codec<PtxSymbols>;
template struct Codec<InstrumentRefusal>;
template struct Codec<std::vector<InstrumentRequest>>;
template struct Codec<std::vector<Lifted>>;
template struct Codec<LiftRequests>;
template struct Codec<std::vector<Reading>>;
template struct Codec<std::vector<ReadOnlyRequest>>;
template struct Codec<std::vector<SummaryRequest>>;
template struct Codec<std::vector<VariantRequest>>;
template struct Codec<std::vector<Variants>>;

}  // namespace weft
