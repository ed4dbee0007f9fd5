// How a Connection makes its calls.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/status_macros.h"
#include "base/unique_fd.h"
#include "client/transport/transport.h"
#include "weft/v1/weft.pb.h"

namespace weft::client {

absl::Status ReadFirst(Call& call, Message& response);

template <typename Response>
absl::StatusOr<Response> ReadOnly(Call& call) {
  Response response;
  WEFT_RETURN_IF_ERROR(ReadFirst(call, response));
  WEFT_RETURN_IF_ERROR(call.Finish());
  return response;
}

// Chooses a transport for each call.
class Channel {
 public:
  Channel(const std::string& address, const Credentials& credentials, bool try_rings);

  std::unique_ptr<Call> Start(const Method& method,
                              absl::Duration timeout = absl::InfiniteDuration());
  // Starts a call and sends its only request.
  std::unique_ptr<Call> Ask(std::string_view method, const Message& request,
                            absl::Duration timeout = absl::InfiniteDuration());
  // Makes a call whose response is empty.
  absl::Status Tell(std::string_view method, const Message& request,
                    absl::Duration timeout = absl::InfiniteDuration());

  template <typename Response>
  absl::StatusOr<Response> Unary(std::string_view method, const Message& request) {
    return ReadOnly<Response>(*Ask(method, request));
  }

  // Fetches all the pages of a list. `items` is the accessor of a page's items.
  template <typename Request, typename Response, typename Item>
  absl::StatusOr<std::vector<Item>> List(
      std::string_view method,
      const google::protobuf::RepeatedPtrField<Item>& (Response::*items)() const,
      Request request = {}) {
    std::vector<Item> all;
    for (;; request.set_after_id(all.back().id())) {
      WEFT_ASSIGN_OR_RETURN(const Response page, Unary<Response>(method, request));
      const auto& some = (page.*items)();
      all.insert(all.end(), some.begin(), some.end());
      if (!page.more() || some.empty()) return all;
    }
  }

  absl::StatusOr<UniqueFd> Claim(const v1::DescriptorClaim& claim) const;
  void Close();

 private:
  const std::unique_ptr<Transport> grpc_;
  std::unique_ptr<Transport> rings_;
  std::string side_socket_;  // Empty for TCP.
  bool had_side_socket_ = false;
};

template <typename Request>
Request WithId(uint64_t id) {
  Request request;
  request.set_id(id);
  return request;
}

}  // namespace weft::client
