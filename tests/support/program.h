#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace weft::test {

struct ProgramResult {
  int exit_code = -1;  // 128 + N after signal N.
  std::string out;
  std::string err;
};

// A child process whose output is kept. It is killed if nobody waits for it.
class Program {
 public:
  // `environment` has NAME=VALUE entries, which win over this process's own.
  Program(const std::filesystem::path& path, std::vector<std::string> arguments,
          std::vector<std::string> environment = {});
  ~Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  pid_t pid() const { return pid_; }
  std::string OutputSoFar() const;
  ProgramResult Wait();

 private:
  pid_t pid_ = 0;
  int out_;
  int err_;
};

}  // namespace weft::test
