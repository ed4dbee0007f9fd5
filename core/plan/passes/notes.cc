#include "core/plan/passes/notes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"

namespace weft {
namespace {

constexpr size_t kMaxTasksNamed = 3;

std::string Phrase(std::string_view format, uint64_t calls, uint64_t amount) {
  std::string text;
  size_t from = 0;
  for (size_t open = 0; (open = format.find('[', from)) != std::string_view::npos;) {
    const size_t bar = format.find('|', open);
    const size_t close = format.find(']', bar);
    const uint64_t number = format[format.rfind('$', open) + 1] == '0' ? calls : amount;
    text += format.substr(from, open - from);
    text += number == 1 ? format.substr(open + 1, bar - open - 1)
                        : format.substr(bar + 1, close - bar - 1);
    from = close + 1;
  }
  text += format.substr(from);
  return absl::Substitute(text, calls, amount);
}

}  // namespace

Notes::~Notes() {
  for (const auto& [format, total] : totals_) {
    std::string text = Phrase(format, total.calls, total.amount);
    for (size_t at = 0; at < total.tasks.size(); ++at) {
      absl::StrAppend(&text, at == 0 ? ": " : ", ",
                      at < kMaxTasksNamed ? plan_.labels[total.tasks[at]].text : "and more");
    }
    notes_->push_back({std::string(pass_), std::move(text)});
  }
}

void Notes::Add(std::string_view format, const Step& step, uint64_t amount) {
  if (!wanted()) return;
  Total& total = totals_[format];
  ++total.calls;
  total.amount += amount;
  for (const LabelId task : step.tasks) {
    if (total.tasks.size() > kMaxTasksNamed) break;
    const auto reads_alike = [&](LabelId named) {
      return plan_.labels[named].text == plan_.labels[task].text;
    };
    if (std::ranges::none_of(total.tasks, reads_alike)) total.tasks.push_back(task);
  }
}

}  // namespace weft
