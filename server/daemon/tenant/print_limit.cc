#include "server/daemon/tenant/print_limit.h"

#include "absl/strings/str_cat.h"
#include "server/protocol/worker.h"

namespace weft {

std::string PrintLimit::Pass(std::string text) {
  if (bytes_ > kMaxPrintedBytes) return "";
  const uint64_t room = kMaxPrintedBytes - bytes_;
  bytes_ += text.size();
  if (text.size() <= room) return text;
  text.resize(room);
  return absl::StrCat(text, "\n[a job may print ", kMaxPrintedBytes >> 20,
                      " MiB; the rest is left out]\n");
}

}  // namespace weft
