// How a client finds its daemon, and keeps in touch with it.
#include "client/library/session.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/socket_path.h"
#include "client/library/job_stream.h"

namespace weft::inline library {
namespace detail {

bool IsLoopback(std::string_view address) {
  const std::string_view host = address.substr(0, address.rfind(':'));
  return host == "localhost" || host == "[::1]" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == host.npos);
}

Session::Session(std::unique_ptr<client::LocalDaemon> daemon, std::string address,
                 client::Credentials credentials)
    : daemon_(std::move(daemon)),
      address_(std::move(address)),
      credentials_(std::move(credentials)),
      connection_(address_, credentials_) {}

uint64_t Session::Id() {
  const absl::MutexLock lock(opening_);
  if (opened_ == nullptr) opened_ = Must(connection_.OpenSession());
  return opened_->id();
}

// Each try has a new connection, since one that has failed waits ever longer before it tries again.
std::shared_ptr<client::Connection> Session::AwaitDaemon(absl::Duration patience) {
  constexpr absl::Duration kPeriod = absl::Milliseconds(250);
  const absl::Time deadline = absl::Now() + patience;
  while (absl::Now() < deadline && !closed_.WaitForNotificationWithTimeout(kPeriod)) {
    auto fresh = std::make_shared<client::Connection>(address_, credentials_);
    {
      const absl::MutexLock lock(closing_);
      if (closed()) break;
      std::erase_if(others_, [](const auto& other) { return other.expired(); });
      others_.push_back(fresh);
    }
    if (!absl::IsUnavailable(fresh->GetStatus().status())) return fresh;
  }
  return nullptr;
}

absl::Status Session::Close() {
  const absl::MutexLock lock(closing_);
  if (closed()) return absl::OkStatus();
  closed_.Notify();
  connection_.Close();
  for (const std::weak_ptr<client::Connection>& other : others_) {
    if (const std::shared_ptr<client::Connection> open = other.lock()) open->Close();
  }
  if (daemon_ == nullptr) return absl::OkStatus();
  {
    const absl::MutexLock opening(opening_);
    opened_ = nullptr;  // The session's call would keep the socket open.
  }
  return daemon_->Stop();
}

}  // namespace detail

namespace {

// Returns the option if it is given, and else the environment variable.
std::string Setting(std::string_view option, const char* variable) {
  return std::string(option.empty() ? absl::NullSafeStringView(std::getenv(variable)) : option);
}

// An installed tree has PREFIX/lib/libweft.so and PREFIX/bin/weftd.
std::filesystem::path InstalledDaemon() {
  Dl_info library = {};
  if (!absl::NullSafeStringView(std::getenv("WEFT_PROGRAM_DIR")).empty() ||
      dladdr(reinterpret_cast<void*>(&InstalledDaemon), &library) == 0) {
    return {};
  }
  std::error_code ignored;
  const std::filesystem::path lib =
      std::filesystem::canonical(library.dli_fname, ignored).parent_path();
  const std::filesystem::path daemon = lib.parent_path() / "bin/weftd";
  return std::filesystem::exists(daemon, ignored) ? daemon : "";
}

}  // namespace

std::optional<std::string> FindDaemon(std::string address) {
  address = Setting(address, "WEFT_SERVER");
  if (address.empty()) return FindSocket(SocketDirectories::OfThisMachine());
  return address.starts_with('/') || address.starts_with('.') ? "unix:" + address : address;
}

Client::Client(std::shared_ptr<detail::Session> session)
    : stream_(std::make_shared<detail::JobStream>(std::move(session))) {}

Client Client::Connect(const ConnectOptions& options) {
  const std::optional<std::string> found = FindDaemon(options.address);
  if (!found) {
    throw Error(Error::Code::kUnavailable,
                "no daemon is named or installed\n"
                "  set WEFT_SERVER, or start a private one with weft::Client::Local()");
  }
  client::Credentials credentials = {.token = Setting(options.token, "WEFT_TOKEN"),
                                     .ca_file = Setting(options.ca_file, "WEFT_CA"),
                                     .cert_file = Setting(options.cert_file, "WEFT_CERT"),
                                     .key_file = Setting(options.key_file, "WEFT_KEY")};
  // A token that was kept in a file brings the file's byte order mark and line end.
  credentials.token =
      std::string(absl::StripAsciiWhitespace(absl::StripPrefix(credentials.token, "\xEF\xBB\xBF")));
  std::string_view address = *found;
  credentials.plaintext = absl::ConsumePrefix(&address, "plain:") || options.plaintext ||
                          (options.plaintext_on_loopback && detail::IsLoopback(address) &&
                           credentials.ca_file.empty() && credentials.cert_file.empty());
  auto session = std::make_shared<detail::Session>(nullptr, std::string(address), credentials);
  if (!options.lazy) session->Id();
  return Client(std::move(session));
}

Client Client::Local(const LocalOptions& options) {
  auto daemon = detail::Must(client::LocalDaemon::Start({.devices = options.devices,
                                                         .device_memory = options.device_memory,
                                                         .state_dir = options.state_dir,
                                                         .program = InstalledDaemon()}));
  const std::string address = daemon->address();
  return Client(
      std::make_shared<detail::Session>(std::move(daemon), address, client::Credentials()));
}

void Client::Close() const { detail::Must(stream_->session()->Close()); }

}  // namespace weft::inline library
