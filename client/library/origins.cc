#include "client/library/origins.h"

#include <charconv>
#include <filesystem>
#include <set>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"

namespace weft::inline library::detail {
namespace {

struct Registry {
  absl::Mutex mutex;
  std::set<std::pair<uint64_t, const Origin*>> origins ABSL_GUARDED_BY(mutex);
};

Registry& TheRegistry() {
  static absl::NoDestructor<Registry> registry;
  return *registry;
}

}  // namespace

Origin::Origin(uint64_t id, Here here) : id_(id), here_(here) {
  Registry& registry = TheRegistry();
  const absl::MutexLock lock(registry.mutex);
  registry.origins.emplace(id, this);
}

Origin::~Origin() {
  Registry& registry = TheRegistry();
  const absl::MutexLock lock(registry.mutex);
  registry.origins.erase({id_, this});
}

std::string WithOrigins(std::string_view message) {
  Registry& registry = TheRegistry();
  const absl::MutexLock lock(registry.mutex);
  std::string text;
  while (!message.empty()) {
    const size_t prefix = message.starts_with("data_") ? 5 : message.starts_with('#') ? 1 : 0;
    uint64_t id = 0;
    const char* const end =
        std::from_chars(message.data() + prefix, message.data() + message.size(), id).ptr;
    const auto first = registry.origins.lower_bound({id, nullptr});
    // Two daemons may have data of one id.
    if (prefix != 0 && std::distance(first, registry.origins.lower_bound({id + 1, nullptr})) == 1) {
      const Here here = first->second->here_;
      absl::StrAppend(&text, "the array of ",
                      std::filesystem::path(here.file_name()).filename().native(), ":",
                      here.line());
      message.remove_prefix(end - message.data());
    } else {
      text += message[0];
      message.remove_prefix(1);
    }
  }
  return text;
}

}  // namespace weft::inline library::detail
