#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "client/transport/array.h"
#include "tests/support/fixture.h"

namespace weft::test {

MATCHER_P2(FailsWith, code, text, "") {
  *result_listener << arg;
  return arg.code() == code && arg.message().contains(text);
}

inline std::string Ints(const std::vector<int32_t>& values) { return client::BytesOf(values); }

// Bytes in which a chunk that is lost, repeated or out of place shows.
inline std::string Pattern(size_t size) {
  std::string bytes(size, '\0');
  for (size_t at = 0; at < size; ++at) bytes[at] = static_cast<char>(at % 251);
  return bytes;
}

inline v1::DeclareDataRequest Declaration(const std::string& name, const v1::Layout& layout,
                                          uint64_t session = 0) {
  v1::DeclareDataRequest request;
  request.set_name(name);
  request.set_session_id(session);
  *request.mutable_layout() = layout;
  return request;
}

class ApiTest : public DaemonTest {
 protected:
  std::vector<int32_t> Stored(const std::string& name) {
    return Must(connection().Download(client::ByName(name))).As<int32_t>();
  }

  v1::DaemonStatus Status() { return Must(connection().GetStatus()); }

  bool Reaches(uint64_t job, v1::JobState state) {
    return Eventually([&] {
      const auto info = connection().GetJob(job);
      return info.ok() && info->state() == state;
    });
  }

  static bool HasGrpcurl() { return std::getenv("WEFT_GRPCURL") != nullptr; }

  std::unique_ptr<Program> Grpcurl(const std::string& method, const std::string& request = "{}") {
    return std::make_unique<Program>(
        std::getenv("WEFT_GRPCURL"),
        std::vector<std::string>{"-plaintext", "-d", request,
                                 "unix://" + daemon().address().substr(sizeof "unix:" - 1),
                                 method});
  }
};

}  // namespace weft::test
