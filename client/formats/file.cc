#include "client/formats/file.h"

#include <unistd.h>
#include <utf8_validity.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "client/transport/error.h"

namespace weft::client {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";

// A pipe or a device has no size, and may have no end.
absl::StatusOr<std::string> Read(const File& file, uint64_t limit, bool stop_at_nul) {
  WEFT_ASSIGN_OR_RETURN(std::ifstream in, OpenFile(file));
  std::error_code no_size;
  bool too_large = std::filesystem::file_size(file.path(), no_size) > limit && !no_size;
  std::string bytes;
  for (char buffer[1 << 16]; !too_large && in.good(); too_large = bytes.size() > limit) {
    in.read(buffer, sizeof(buffer));
    const std::string_view part(buffer, in.gcount());
    bytes += part;
    if (stop_at_nul && part.contains('\0') && !bytes.starts_with(kGzipMagic)) break;
  }
  if (too_large) {
    return FileError(file.name, 0,
                     absl::StrCat("a file of this kind may have at most ", limit >> 20, " MiB"));
  }
  if (in.bad()) return FileError(file.name, 0, "reading it failed part way");
  return bytes;
}

// Stops early at a NUL, which no text has. zlib's own gzread doesn't report a truncated file.
absl::StatusOr<std::string> Gunzip(std::string_view packed, std::string_view file) {
  constexpr size_t kChunk = 1 << 16;
  z_stream stream = {};
  int state = inflateInit2(&stream, MAX_WBITS + 16);
  std::string text;
  for (char buffer[kChunk]; state == Z_OK && text.size() <= MaxDataFileBytes();) {
    stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
    stream.avail_in = std::min(packed.size(), kChunk);
    stream.next_out = reinterpret_cast<Bytef*>(buffer);
    stream.avail_out = kChunk;
    state = inflate(&stream, Z_NO_FLUSH);
    packed.remove_prefix(reinterpret_cast<const char*>(stream.next_in) - packed.data());
    const std::string_view part(buffer, kChunk - stream.avail_out);
    text += part;
    if (state == Z_STREAM_END && packed.starts_with(kGzipMagic)) state = inflateReset(&stream);
    if (part.contains('\0')) state = Z_STREAM_END;
  }
  inflateEnd(&stream);
  if (state == Z_STREAM_END) return text;
  return FileError(file, 0,
                   state == Z_OK ? "it is more than this machine's memory"
                                 : "its gzip data is damaged or truncated");
}

}  // namespace

File File::Beside(std::string_view relative) const {
  // The path isn't normalized, since ".." after a symbolic link doesn't undo the name before it.
  return {std::filesystem::path(name).parent_path() / relative, directory};
}

absl::Status FileError(std::string_view file, uint32_t line, std::string_view problem,
                       std::string_view advice) {
  v1::Error error;
  error.set_code(static_cast<int>(absl::StatusCode::kInvalidArgument));
  error.set_message(ValidUtf8(absl::StrCat(file, line == 0 ? "" : absl::StrCat(":", line), ": ",
                                           problem, advice.empty() ? "" : "\n  ", advice)));
  error.mutable_location()->set_file(ValidUtf8(file));
  error.mutable_location()->set_line(line);
  return ToStatus(error);
}

uint64_t MaxDataFileBytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

absl::StatusOr<std::ifstream> OpenFile(const File& file) {
  std::error_code ignored;
  if (std::filesystem::is_directory(file.path(), ignored)) {
    return FileError(file.name, 0, "this is a directory, not a file");
  }
  std::ifstream in(file.path(), std::ios::binary);
  if (!in) return FileError(file.name, 0, absl::StrCat("can't read it: ", std::strerror(errno)));
  return in;
}

absl::StatusOr<std::string> ReadBytes(const File& file, uint64_t limit) {
  return Read(file, limit, /*stop_at_nul=*/false);
}

absl::StatusOr<std::string> ReadDataText(const File& file) {
  WEFT_ASSIGN_OR_RETURN(std::string text, Read(file, MaxDataFileBytes(), /*stop_at_nul=*/true));
  if (text.starts_with(kGzipMagic)) {
    WEFT_ASSIGN_OR_RETURN(text, Gunzip(text, file.name));
  }
  if (const size_t nul = text.find('\0'); nul != std::string::npos)
    return CleanText(text.substr(0, nul + 1), file.name);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

absl::StatusOr<std::string> CleanText(std::string_view bytes, std::string_view file) {
  const size_t good = std::min(utf8_range::SpanStructurallyValid(bytes), bytes.find('\0'));
  if (good < bytes.size()) {
    return FileError(file, std::ranges::count(bytes.substr(0, good), '\n') + 1,
                     "this isn't UTF-8 text", "save the file as UTF-8");
  }
  return absl::StrReplaceAll(absl::StripPrefix(bytes, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

absl::StatusOr<std::string> ReadText(const File& file, uint64_t limit) {
  WEFT_ASSIGN_OR_RETURN(const std::string bytes, Read(file, limit, /*stop_at_nul=*/true));
  return CleanText(bytes, file.name);
}

absl::StatusOr<std::string> ReadSource(const File& file, uint64_t limit) {
  WEFT_ASSIGN_OR_RETURN(const std::string bytes, Read(file, limit, /*stop_at_nul=*/true));
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    const size_t valid = utf8_range::SpanStructurallyValid(rest);
    absl::StrAppend(&text, rest.substr(0, valid), absl::CEscape(rest.substr(valid, 1)));
    rest.remove_prefix(std::min(valid + 1, rest.size()));
  }
  return CleanText(text, file.name);
}

}  // namespace weft::client
