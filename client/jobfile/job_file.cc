#include "client/jobfile/job_file.h"

#include "client/formats/file.h"
#include "client/jobfile/loading.h"

namespace weft::client {

absl::StatusOr<v1::Graph> LoadJobFile(const std::string& file, const LoadOptions& options) {
  const absl::StatusOr<std::string> text = ReadBytes({file, options.directory}, kMaxJobFileBytes);
  if (!text.ok()) return text.status();
  return LoadJobText(*text, file, options);
}

absl::StatusOr<v1::Graph> LoadJobText(std::string_view text, const std::string& file,
                                      const LoadOptions& options) {
  const absl::StatusOr<std::string> clean = CleanText(text, file);
  if (!clean.ok()) return clean.status();
  try {
    return Loading(options).LoadRoot(*clean, {file, options.directory});
  } catch (const Refusal& refusal) {
    return refusal.ToStatus();
  }
}

}  // namespace weft::client
