#include "client/jobfile/modules.h"

#include <algorithm>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/cpp_tokens.h"

namespace weft::client {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxModuleBytes = 128 << 20;

// The daemon knows a header by one name, and has no directories. Where a file is spelled in two
// ways, or a spelling stands for two files or leaves its directory, the #include is respelled.
// Each gets angle brackets, so that the daemon doesn't look beside the file that has it.
class HeaderCollector {
 public:
  // No header gets a name that is `reserved`.
  HeaderCollector(const Node& node, std::vector<File> directories, std::set<std::string> reserved,
                  v1::Module& module)
      : node_(node),
        directories_(std::move(directories)),
        module_(module),
        taken_(std::move(reserved)) {}

  // The names of the includes that are none of the module's files, such as the system's.
  const std::set<std::string>& not_found() const { return not_found_; }

  void Collect(const File& source) {
    module_.set_source(Scan(module_.source(), source));
    uint64_t bytes = 0;
    for (; !unread_.empty(); unread_.pop_front()) {
      const auto& [name, file] = unread_.front();
      v1::Module::Header& header = *module_.add_headers();
      header.set_name(name);
      header.set_file(ValidUtf8(file.name));
      header.set_text(Scan(node_.Unwrap(ReadSource(file, kMaxModuleBytes)), file));
      bytes += header.text().size();
      if (bytes > kMaxModuleBytes) node_.Refuse("the module's headers pass 128 MiB");
    }
  }

 private:
  std::optional<File> Locate(const Token& include, const File& from) const {
    std::vector<File> candidates;
    if (include.text.starts_with('"')) candidates.push_back(from.Beside(include.header()));
    for (const File& directory : directories_) {
      candidates.push_back({fs::path(directory.name) / include.header(), directory.directory});
    }
    std::error_code ignored;
    for (const File& file : candidates) {
      if (fs::is_regular_file(file.path(), ignored)) return file;
    }
    return std::nullopt;
  }

  const std::string& NameOf(const File& file, std::string_view spelling) {
    std::error_code ignored;
    const auto [entry, fresh] = names_.emplace(fs::canonical(file.path(), ignored), spelling);
    if (!fresh) return entry->second;
    std::string& name = entry->second;
    if (name.starts_with('/') || name.contains("./") || !taken_.insert(name).second) {
      name = absl::StrCat("weft_", names_.size(), "_", fs::path(spelling).filename().string());
    }
    unread_.emplace_back(name, file);
    return name;
  }

  std::string Scan(std::string_view text, const File& from) {
    TokenEditor editor(text);
    ForEachToken(text, [&](const Token& token) {
      if (token.header().empty()) return;
      if (const std::optional<File> file = Locate(token, from)) {
        editor.Replace(token, absl::StrCat("<", NameOf(*file, token.header()), ">"));
      } else {
        not_found_.emplace(token.header());
      }
    });
    return std::move(editor).Finish();
  }

  const Node& node_;
  const std::vector<File> directories_;
  v1::Module& module_;
  std::map<fs::path, std::string> names_;
  std::set<std::string> taken_;
  std::set<std::string> not_found_;
  std::deque<std::pair<std::string, File>> unread_;
};

void AddHeaders(const Node& node, const File& source, const std::vector<File>& directories,
                v1::Module& module) {
  const v1::Module bare = module;
  HeaderCollector collector(node, directories, {}, module);
  collector.Collect(source);
  // The module's own "math.h" must not answer another file's <math.h>.
  const auto is_in_the_way = [&](const auto& header) {
    return collector.not_found().contains(header.name());
  };
  if (std::ranges::none_of(module.headers(), is_in_the_way)) return;
  module = bare;
  HeaderCollector(node, directories, collector.not_found(), module).Collect(source);
}

void ReadContent(const Node& name, const File& file, v1::Module& module) {
  const std::string extension = absl::AsciiStrToLower(file.path().extension().string());
  if (extension == ".cubin") {
    module.set_cubin(name.Unwrap(ReadBytes(file, kMaxModuleBytes)));
  } else if (extension == ".so") {
    module.set_library(name.Unwrap(ReadBytes(file, kMaxModuleBytes)));
  } else if (extension == ".ptx") {
    // NVRTC's own output ends with a NUL, and programs often save that too.
    std::string bytes = name.Unwrap(ReadBytes(file, kMaxModuleBytes));
    if (bytes.ends_with('\0')) bytes.pop_back();
    module.set_ptx(name.Unwrap(CleanText(bytes, file.name)));
  } else if (std::ranges::contains(Words(".cu .cuh .h .hpp .cc .cpp"), extension)) {
    module.set_source(name.Unwrap(ReadSource(file, kMaxModuleBytes)));
  } else {
    name.Refuse(Quoted(name.text) + " isn't a kind of module",
                "name a .cu, .ptx, .cubin or .so file; in a job file, {source: TEXT} will do too");
  }
  module.mutable_location()->set_file(ValidUtf8(file.name));
  module.mutable_location()->set_line(1);
}

// To the preprocessor, YAML's `True` is an unknown name, which `#if` takes for 0.
std::string MacroText(const Node& value) {
  if (value.kind == Node::kNull) return "1";
  const std::string& text = value.Text("the macro's value");
  constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {
      {"true", "1"},         {"false", "0"},         {".inf", "INFINITY"},
      {"+.inf", "INFINITY"}, {"-.inf", "-INFINITY"}, {".nan", "NAN"}};
  for (const auto& [yaml, cpp] : kSpellings) {
    if (value.plain && absl::EqualsIgnoreCase(text, yaml)) return std::string(cpp);
  }
  return text;
}

void ReadCompilerOptions(const Node& node, v1::Module& module) {
  for (const auto& [name, value] :
       node.Section("define").Map("a map from macros to their values")) {
    (*module.mutable_defines())[name->Name()] = MacroText(*value);
  }
  for (const Node* flag : node.Section("flags").Several()) {
    module.add_flags(flag->Text("a compiler flag"));
  }
  if (const Node* flag = node.Find("unchecked")) module.set_unchecked(flag->Flag());
  if (const Node* name = node.Find("compiler")) {
    v1::Module::Compiler compiler = v1::Module::NVRTC;
    if (!v1::Module::Compiler_Parse(absl::AsciiStrToUpper(name->Text("a compiler")), &compiler)) {
      name->Refuse("unknown compiler " + Quoted(name->text), "use nvrtc or nvcc");
    }
    module.set_compiler(compiler);
  }
}

}  // namespace

v1::Module ReadModule(const Node& node, const File& job) {
  if (node.kind == Node::kMap)
    node.AllowOnly("file source include define flags compiler unchecked");
  const Node* name = node.kind == Node::kMap ? node.Find("file") : &node;
  const Node* source = node.Find("source");
  if ((name == nullptr) == (source == nullptr)) node.Refuse("a module has either file or source");

  v1::Module module;
  const File file = name == nullptr ? job : job.Beside(name->Text("a module's file"));
  if (name != nullptr) {
    ReadContent(*name, file, module);
  } else {
    module.set_source(source->Text("CUDA C++"));
    module.mutable_location()->set_file(ValidUtf8(job.name));
    module.mutable_location()->set_line(source->text_line);
  }
  ReadCompilerOptions(node, module);

  std::vector<File> directories;
  for (const Node* directory : node.Section("include").Several()) {
    directories.push_back(job.Beside(directory->Text("a directory")));
    if (std::error_code ignored; !fs::is_directory(directories.back().path(), ignored)) {
      directory->Refuse("there is no directory " + Quoted(directories.back().name),
                        "paths start at the job file");
    }
  }
  if (module.has_source()) AddHeaders(node, file, directories, module);
  return module;
}

}  // namespace weft::client
