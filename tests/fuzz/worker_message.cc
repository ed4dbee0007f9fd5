#include "absl/log/absl_check.h"
#include "server/protocol/codec.h"
#include "server/protocol/worker.h"
#include "tests/fuzz/fuzzer.h"

namespace weft::fuzz {
namespace {

std::string BytesOf(const FromWorker& message) {
  std::string bytes;
  Codec<FromWorker>::Append(message, bytes);
  return bytes;
}

}  // namespace

void Try(std::string_view input) {
  const absl::StatusOr<FromWorker> message = Codec<FromWorker>::Parse(input);
  if (!message.ok()) return;
  const std::string bytes = BytesOf(*message);
  ABSL_CHECK_EQ(bytes.size(), input.size());
  ABSL_CHECK(BytesOf(Codec<FromWorker>::Parse(bytes).value()) == bytes);
}

}  // namespace weft::fuzz
