#include "server/daemon/config/config.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/yaml.h"
#include "core/graph/error.h"
#include "server/daemon/check/names.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using check::Quote;

constexpr off_t kMaxFileBytes = 1 << 20;
constexpr size_t kMaxTextBytes = 4 << 20;  // With each alias written out.
constexpr size_t kMaxTenantNameBytes = 64;
constexpr double kMinWeight = 0.001;
constexpr double kMaxWeight = 1000;
constexpr double kMaxAmount = 1e18;

std::optional<double> ToPositive(std::string_view text) {
  double number = 0;
  if (absl::SimpleAtod(text, &number) && number > 0 && number <= kMaxAmount) return number;
  return std::nullopt;
}

std::optional<uint64_t> ToCount(std::string_view text) {
  uint64_t count = 0;
  if (absl::SimpleAtoi(text, &count) && count > 0) return count;
  return std::nullopt;
}

std::optional<uint64_t> ToSize(std::string_view text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}, {"kB", 1e3},
      {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},    {"B", 1}};
  for (const auto& [unit, bytes] : kUnits) {
    if (!absl::EndsWithIgnoreCase(text, unit)) continue;
    const double size = ToPositive(text.substr(0, text.size() - unit.size())).value_or(0) * bytes;
    if (size < 1 || size > kMaxAmount) return std::nullopt;
    return static_cast<uint64_t>(size);
  }
  return ToCount(text);
}

std::optional<absl::Duration> ToDuration(std::string_view text) {
  if (const std::optional<double> seconds = ToPositive(text)) return absl::Seconds(*seconds);
  absl::Duration time;
  if (absl::ParseDuration(absl::StrReplaceAll(text, {{" ", ""}}), &time) &&
      time > absl::ZeroDuration()) {
    return time;
  }
  return std::nullopt;
}

std::optional<TimeBudget> ToTimeBudget(std::string_view text) {
  constexpr std::pair<std::string_view, int> kDays[] = {{"day", 1}, {"week", 7}, {"month", 30}};
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('/', 1));
  const std::optional<absl::Duration> time = ToDuration(parts.first);
  for (const auto& [period, days] : kDays) {
    if (time && absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(parts.second), period))
      return TimeBudget{*time, absl::Hours(24 * days)};
  }
  return std::nullopt;
}

bool IsUnlimited(std::string_view text) { return absl::EqualsIgnoreCase(text, "unlimited"); }

// Reads a config from its document, and throws a yaml::Refusal at the first error.
class Reader {
 public:
  explicit Reader(fs::path file) : file_(std::move(file)) {}

  Config Read(const yaml::Node& root) && {
    const Section top =
        Keys({"the config", &root, &root},
             {"listen", "tls", "web", "admins", "unlisted_users", "defaults", "tenants"});
    if (const Entry* tls = Find(top, "tls")) ReadTls(*tls);
    if (const Entry* listen = Find(top, "listen")) ReadListen(*listen);
    if (const Entry* web = Find(top, "web")) ReadWeb(*web);
    if (const Entry* unlisted = Find(top, "unlisted_users")) {
      config_.admit_unlisted_users = Choice(*unlisted, {"admit", "refuse"}) == 0;
    }
    if (const Entry* defaults = Find(top, "defaults")) {
      ReadPolicy(Keys(*defaults, {"weight", "priority", "native_code", "devices", "quotas"}),
                 config_.defaults);
    }
    if (const Entry* tenants = Find(top, "tenants")) {
      for (const Entry& tenant : Entries(*tenants)) ReadTenant(tenant);
    }
    if (const Entry* admins = Find(top, "admins")) ReadAdmins(*admins);
    return std::move(config_);
  }

 private:
  struct Entry {
    std::string name;
    const yaml::Node* key;
    const yaml::Node* value;
  };
  using Section = std::vector<Entry>;

  static const Entry* Find(const Section& section, std::string_view name) {
    const auto found = std::ranges::find(section, name, &Entry::name);
    return found == section.end() ? nullptr : &*found;
  }

  static Section Entries(const Entry& map) {
    if (map.value->kind != yaml::Node::kMap && map.value->kind != yaml::Node::kNull) {
      map.key->Refuse(absl::StrCat(map.name, " must be a map of `key: value`"));
    }
    Section section;
    absl::flat_hash_set<std::string_view> seen;
    for (const auto& [key, value] : map.value->entries) {
      if (!seen.insert(key->text).second) key->Refuse(Quote(key->text) + " is given twice");
      section.push_back({key->text, key, value});
    }
    return section;
  }

  static Section Keys(const Entry& map, std::initializer_list<std::string_view> known) {
    Section section = Entries(map);
    for (const Entry& entry : section) {
      if (std::ranges::contains(known, entry.name)) continue;
      entry.key->Refuse(absl::StrCat(map.name, " has no key ", Quote(entry.name)),
                        check::Suggestion(entry.name)
                            .Among(known)
                            .Or("its keys are " + absl::StrJoin(known, ", ")));
    }
    return section;
  }

  const std::string& Text(const Entry& entry) {
    text_bytes_ += entry.value->text.size();
    if (text_bytes_ > kMaxTextBytes) entry.key->Refuse("aliases expand to more than 4 MiB");
    if (entry.value->text.empty()) entry.key->Refuse(entry.name + " needs one value");
    return entry.value->text;
  }

  [[noreturn]] void Refuse(const Entry& entry, std::string_view wanted) {
    entry.key->Refuse(absl::StrCat(entry.name, " can't be ", Quote(Text(entry))),
                      absl::StrCat("give ", wanted));
  }

  size_t Choice(const Entry& entry, std::initializer_list<std::string_view> words) {
    const auto* found = std::ranges::find(words, absl::AsciiStrToLower(Text(entry)));
    if (found != words.end()) return found - words.begin();
    Refuse(entry, absl::StrJoin(words, " or "));
  }

  // One value stands for a list of one.
  static Section Items(const Entry* list) {
    if (list == nullptr || list->value->kind == yaml::Node::kNull) return {};
    if (list->value->kind != yaml::Node::kList) return {*list};
    Section items;
    for (const yaml::Node* item : list->value->items) items.push_back({list->name, item, item});
    return items;
  }

  // If `tenant` is given, this refuses a name that already belongs to another tenant.
  std::vector<std::string> Names(const Section& section, std::string_view key,
                                 const std::string& tenant = "") {
    std::vector<std::string> names;
    for (const Entry& item : Items(Find(section, key))) {
      const std::string& name = names.emplace_back(Text(item));
      if (key != "certificates" && name.find_first_of(", ") != name.npos) {
        Refuse(item, "a list, such as [ada, grace]");
      }
      if (tenant.empty()) continue;
      const std::string& owner =
          owners_.try_emplace(absl::StrCat(key, ":", name), tenant).first->second;
      if (owner == tenant) continue;
      item.key->Refuse(
          absl::StrCat(Quote(name), " is already among the ", key, " of ", Quote(owner)),
          "each can belong to only one tenant");
    }
    return names;
  }

  template <typename T>
  void ReadQuota(const Section& section, std::string_view key, std::optional<T>& quota,
                 std::optional<T> (*parse)(std::string_view), std::string_view wanted) {
    const Entry* entry = Find(section, key);
    if (entry == nullptr) return;
    const std::string text = Text(*entry);
    quota = parse(text);
    if (!quota && !IsUnlimited(text)) {
      Refuse(*entry, absl::StrCat(wanted, ", or unlimited"));
    }
  }

  void ReadQuotas(const Entry& entry, Quotas& quotas) {
    const Section keys = Keys(
        entry, {"device_memory", "host_memory", "daemon_memory", "disk", "queued_jobs", "handles",
                "descriptors", "run_time", "compile_time", "device_time", "request_rate"});
    constexpr std::string_view kSize = "a size over 0, such as 512MiB or 16GB";
    constexpr std::string_view kCount = "a whole number over 0";
    constexpr std::string_view kTime = "a time over 0, such as 90s, 10m or 2h";
    ReadQuota(keys, "device_memory", quotas.device_memory, ToSize, kSize);
    ReadQuota(keys, "host_memory", quotas.host_memory, ToSize, kSize);
    ReadQuota(keys, "daemon_memory", quotas.daemon_memory, ToSize, kSize);
    ReadQuota(keys, "disk", quotas.disk, ToSize, kSize);
    ReadQuota(keys, "queued_jobs", quotas.queued_jobs, ToCount, kCount);
    ReadQuota(keys, "handles", quotas.handles, ToCount, kCount);
    ReadQuota(keys, "descriptors", quotas.descriptors, ToCount, kCount);
    ReadQuota(keys, "run_time", quotas.run_time, ToDuration, kTime);
    ReadQuota(keys, "compile_time", quotas.compile_time, ToDuration, kTime);
    ReadQuota(keys, "device_time", quotas.device_time, ToTimeBudget,
              "a time for each day, week or month, such as 200h/week");
    ReadQuota(keys, "request_rate", quotas.request_rate, ToPositive, "a number over 0");
    for (const Entry& quota : keys) {
      if (IsUnlimited(quota.value->text)) quotas.lifted.push_back(quota.name);
    }
  }

  PlaceSet Devices(const Entry& entry) {
    constexpr std::string_view kWanted = "the devices' numbers, such as [0, 1], or all";
    PlaceSet devices;
    if (absl::EqualsIgnoreCase(entry.value->text, "all")) return devices;
    for (const Entry& item : Items(&entry)) {
      const std::string text = absl::AsciiStrToLower(Text(item));
      const std::optional<Place> place = ParsePlace(text.contains(':') ? text : "device:" + text);
      if (!place || *place == Place::kHost) Refuse(item, kWanted);
      devices.Add(*place);
    }
    if (devices.empty()) entry.key->Refuse("devices lists none", absl::StrCat("give ", kWanted));
    return devices;
  }

  void ReadPolicy(const Section& section, TenantPolicy& policy) {
    if (const Entry* weight = Find(section, "weight")) {
      policy.weight = ToPositive(Text(*weight)).value_or(0);
      if (policy.weight < kMinWeight || policy.weight > kMaxWeight) {
        Refuse(*weight, absl::StrCat("a number from ", kMinWeight, " to ", kMaxWeight));
      }
    }
    if (const Entry* priority = Find(section, "priority")) {
      policy.priority = static_cast<Priority>(Choice(*priority, {"low", "normal", "urgent"}));
    }
    if (const Entry* native = Find(section, "native_code");
        native != nullptr && !absl::SimpleAtob(Text(*native), &policy.native_code)) {
      Refuse(*native, "true or false");
    }
    if (const Entry* devices = Find(section, "devices")) policy.devices = Devices(*devices);
    if (const Entry* quotas = Find(section, "quotas")) ReadQuotas(*quotas, policy.quotas);
  }

  void ReadTenant(const Entry& entry) {
    if (!IsTenantName(entry.name)) {
      entry.key->Refuse(
          absl::StrCat(Quote(entry.name), " can't name a tenant"),
          absl::StrCat("use up to ", kMaxTenantNameBytes,
                       " letters, digits, `_`, `-` and `.`, and start with none of the "
                       "last two"));
    }
    const Section section = Keys({"tenant " + Quote(entry.name), entry.key, entry.value},
                                 {"users", "groups", "certificates", "weight", "priority",
                                  "native_code", "devices", "quotas"});
    TenantConfig& tenant = config_.tenants.emplace_back(config_.defaults);
    tenant.policy.name = entry.name;
    tenant.members = {Names(section, "users", entry.name), Names(section, "groups", entry.name)};
    tenant.certificates = Names(section, "certificates", entry.name);
    ReadPolicy(section, tenant.policy);
  }

  void ReadAdmins(const Entry& entry) {
    const Section section = Keys(entry, {"users", "groups", "tenants"});
    config_.admins = {Names(section, "users"), Names(section, "groups")};
    for (const Entry& item : Items(Find(section, "tenants"))) {
      const std::string& name = config_.admin_tenants.emplace_back(Text(item));
      const auto is_it = [&](const TenantConfig& tenant) { return tenant.policy.name == name; };
      if (std::ranges::none_of(config_.tenants, is_it)) {
        item.key->Refuse(absl::StrCat("there is no tenant ", Quote(name)), "list it under tenants");
      }
    }
  }

  void ReadTls(const Entry& entry) {
    const Section section = Keys(entry, {"certificate", "key", "client_ca"});
    const auto path = [&](std::string_view key) {
      const Entry* found = Find(section, key);
      return found == nullptr ? fs::path() : fs::absolute(file_).parent_path() / Text(*found);
    };
    config_.tls = {path("certificate"), path("key"), path("client_ca")};
    if (config_.tls->certificate.empty() || config_.tls->key.empty()) {
      entry.key->Refuse("tls needs both a certificate and a key", "give the paths of PEM files");
    }
  }

  void ReadListen(const Entry& entry) {
    for (const Entry& item : Items(&entry)) {
      const absl::StatusOr<ListenAddress> address = ParseListenAddress(Text(item));
      const absl::Status status =
          address.ok() ? CheckPrivate(*address, config_.tls.has_value()) : address.status();
      if (!status.ok()) item.key->Refuse(status);
      config_.listen.push_back(*address);
    }
  }

  void ReadWeb(const Entry& entry) {
    const Section section = Keys(entry, {"listen"});
    const Entry* listen = Find(section, "listen");
    if (listen == nullptr) entry.key->Refuse("web needs `listen: HOST:PORT`");
    const absl::StatusOr<HostPort> address = ParseHostPort(Text(*listen));
    if (!address.ok()) listen->key->Refuse(address.status());
    config_.web = *address;
  }

  const fs::path file_;
  Config config_;
  size_t text_bytes_ = 0;
  absl::flat_hash_map<std::string, std::string> owners_;  // Maps "users:NAME" to its tenant.
};

}  // namespace

absl::StatusOr<Config> ReadConfig(const fs::path& file) {
  const auto refuse = [&](std::string_view problem, std::string_view advice, uint32_t line = 0) {
    return MakeError(absl::StatusCode::kInvalidArgument, {.location = {file.string(), line}},
                     problem, advice);
  };
  struct stat facts{};
  if (stat(file.c_str(), &facts) != 0) return refuse(std::strerror(errno), "check --config");
  if (!S_ISREG(facts.st_mode)) return refuse("it is not a file", "check --config");
  if (facts.st_size > kMaxFileBytes) return refuse("a config has at most 1 MiB", "");
  if ((facts.st_mode & S_IWOTH) != 0) {
    return refuse("any user can change it, and so become an admin", "run chmod o-w on it");
  }
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return refuse(std::strerror(errno), "check --config");
  const std::string text = absl::StrReplaceAll(
      std::string(std::istreambuf_iterator<char>(stream), {}), {{"\r\n", "\n"}, {"\r", "\n"}});
  try {
    return Reader(file).Read(yaml::Document(text, file, yaml::Keys::kAsWritten).root());
  } catch (const yaml::Refusal& refusal) {
    return refuse(refusal.problem, refusal.advice, refusal.line);
  } catch (const yaml::ParseError& error) {
    using enum yaml::ParseError::Kind;
    // An empty file would let everybody in, and is what a reload may find of one being written.
    if (error.kind == kEmpty) return refuse("it is empty", "start from deploy/weft.yaml");
    if (error.kind == kSecondDocument) {
      return refuse("it has several documents", "remove the `---` between them");
    }
    if (error.kind == kTooDeep) {
      return refuse("its lists and maps nest too deep", "check the brackets", error.line);
    }
    if (error.kind == kTooManyAliases) {
      return refuse("aliases expand to more than 4 MiB", "", error.line);
    }
    // The line is escaped, so that a tab or an odd space shows.
    const std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
    const std::string_view line = lines[std::min<size_t>(error.line - 1, lines.size() - 1)];
    return refuse(absl::StrCat("this is not YAML: ", error.detail, ", at \"",
                               absl::CHexEscape(line.substr(0, 80)), "\""),
                  "use plain spaces, both to indent and after each colon", error.line);
  }
}

bool IsTenantName(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  return !name.empty() && name.size() <= kMaxTenantNameBytes && name[0] != '.' && name[0] != '-' &&
         std::ranges::all_of(name, allowed);
}

}  // namespace weft
