// How a Connection makes its calls.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "client/transport/connection.h"
#include "client/transport/transport.h"

#define WEFT_RPC(name) "/weft.v1.Weft/" #name

namespace weft::client {

// Chooses a transport for each call.
class Channel {
 public:
  Channel(const std::string& address, const Credentials& credentials, Connection::Route route);

  std::unique_ptr<Call> Start(const Method& method,
                              absl::Duration timeout = absl::InfiniteDuration());
  // Starts a call and sends its only request.
  std::unique_ptr<Call> Ask(const char* path, const Message& request,
                            absl::Duration timeout = absl::InfiniteDuration());
  absl::StatusOr<UniqueFd> Claim(const v1::DescriptorClaim& claim) const;
  void Close();

 private:
  const std::unique_ptr<Transport> grpc_;
  std::unique_ptr<Transport> rings_;
  std::string side_socket_;  // Empty for TCP.
};

absl::Status ReadFirst(Call& call, Message& response);

template <typename Response>
absl::StatusOr<Response> ReadOnly(Call& call) {
  Response response;
  absl::Status status = ReadFirst(call, response);
  if (status.ok()) status = call.Finish();
  if (!status.ok()) return status;
  return response;
}

template <typename Response>
absl::StatusOr<Response> Unary(Channel& channel, const char* path, const Message& request,
                               absl::Duration timeout = absl::InfiniteDuration()) {
  return ReadOnly<Response>(*channel.Ask(path, request, timeout));
}

// Fetches all the pages of a list. `items` is the accessor of a page's items.
template <typename Request, typename Response, typename Item>
absl::StatusOr<std::vector<Item>> List(
    Channel& channel, const char* path,
    const google::protobuf::RepeatedPtrField<Item>& (Response::*items)() const) {
  std::vector<Item> all;
  for (Request request;; request.set_after_id(all.back().id())) {
    const absl::StatusOr<Response> page = Unary<Response>(channel, path, request);
    if (!page.ok()) return page.status();
    const auto& some = ((*page).*items)();
    all.insert(all.end(), some.begin(), some.end());
    if (!page->more() || some.empty()) return all;
  }
}

template <typename Request>
Request WithId(uint64_t id) {
  Request request;
  request.set_id(id);
  return request;
}

}  // namespace weft::client
