// Shell completion.
#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"

namespace weft::client {

// With no candidates, each shell offers files.
std::string_view CompletionScript(std::string_view shell) {
  if (shell == "bash") {
    return R"script(_weft() {
  local word
  COMPREPLY=()
  while IFS= read -r word; do
    COMPREPLY+=("$(printf %q "$word")")
  done < <("${COMP_WORDS[0]}" complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _weft weft)script";
  }
  if (shell == "zsh") {
    return R"script(_weft() {
  local -a found
  found=(${(f)"$("${words[1]}" complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _weft weft)script";
  }
  return R"script(function __weft_complete
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    $words[1] complete $words[2..] "$last" 2>/dev/null
end
complete -c weft -a '(__weft_complete)')script";
}

std::vector<std::string> KnownValues(const Client& daemon, std::string_view type) {
  std::vector<std::string> values;
  if (type == "DATA") {
    for (const DataInfo& data : daemon.ListData()) {
      values.push_back(data.name);
      // The list already has the saved value of failed data.
      if (data.has_saved_value && !data.failure && !data.name.ends_with("@saved")) {
        values.push_back(data.name + "@saved");
      }
    }
  } else if (type == "ID") {
    for (const JobInfo& job : daemon.ListJobs()) {
      if (job.detached || !job.ended()) values.push_back(absl::StrCat(job.id));
    }
  } else if (type == "TOKEN") {
    for (const TokenInfo& token : daemon.ListTokens()) values.push_back(token.id);
  }
  return values;
}

}  // namespace weft::client
