#include "server/worker/backend/printed.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <map>
#include <sstream>
#include <string_view>

#include "base/mapping.h"

namespace weft {
namespace {

using namespace std::string_view_literals;

// Names as spelled in PTX or a symbol table. The host compiler turns some printfs into the last
// two.
constexpr std::string_view kPrintingNames[] = {"vprintf"sv, "\0printf\0"sv, "\0__printf_chk\0"sv,
                                               "\0puts\0"sv, "\0putchar\0"sv};

bool FileMayPrint(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return std::ranges::any_of(kPrintingNames,
                             [&](std::string_view name) { return content.view().contains(name); });
}

}  // namespace

bool MayPrint(const Executable& executable) {
  std::map<std::string_view, bool> files;
  for (const KernelCode& code : executable.code) {
    for (const TargetCode* target : {&code.cpu, &code.cuda}) {
      for (const EntryPoint* entry : {&target->plain, &target->batched}) {
        if (!entry->path.empty() && files.emplace(entry->path, true).second &&
            FileMayPrint(entry->path)) {
          return true;
        }
      }
    }
  }
  return false;
}

absl::Status KeepPrintedText(uint64_t capacity) {
  WEFT_ASSIGN_OR_RETURN(const UniqueFd file, MakeSealedMemfd("weft-printed", capacity));
  if (dup2(file.get(), STDOUT_FILENO) < 0) {
    return absl::ErrnoToStatus(errno, "can't redirect standard output");
  }
  return absl::OkStatus();
}

std::string TakePrintedText() {
  std::fflush(stdout);
  std::clearerr(stdout);
  std::string text(std::max<off_t>(lseek(STDOUT_FILENO, 0, SEEK_CUR), 0), '\0');
  if (text.empty()) return text;
  text.resize(std::max<ssize_t>(pread(STDOUT_FILENO, text.data(), text.size(), 0), 0));
  lseek(STDOUT_FILENO, 0, SEEK_SET);
  return text;
}

}  // namespace weft
