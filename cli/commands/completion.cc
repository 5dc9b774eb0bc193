// `probe completion` prints a shell's completion script. The scripts only ask this program, so they
// never fall out of date.

#include <unistd.h>

#include <csignal>

#include "absl/strings/str_split.h"
#include "cli/commands/commands.h"
#include "cli/terminal/streams.h"

namespace probe {
namespace {

// Each gives `probe --complete` the words up to the cursor, and reads a candidate from each line. A
// line ":files" asks for file names too. Candidates are users' text, and are quoted, never
// expanded.
constexpr std::string_view kBash = R"(_probe() {
  local line words=() word
  # bash splits HOST:PORT and --flag=value, which are put together again here.
  read -a words <<<"${COMP_LINE:0:COMP_POINT}"
  [[ ${COMP_LINE:0:COMP_POINT} == *[^\\][[:space:]] ]] && words+=("")
  # It replaces only what follows the last such sign, unless that is escaped.
  local typed=${words[*]: -1} kept=
  [[ $2 == *[:=]* ]] || kept=${typed%"${typed##*[:=]}"}
  COMPREPLY=()
  while IFS= read -r line; do
    if [[ $line == :files ]]; then
      compopt -o default 2>/dev/null
    else
      line=${line#=}
      line=${line#"$kept"}
      word=
      [[ -z $line ]] || printf -v word %q "$line"
      COMPREPLY+=("$word")
    fi
  done < <("$1" --complete "${words[@]:1}" 2>/dev/null)
}
complete -F _probe probe)";

constexpr std::string_view kZsh = R"(_probe() {
  local line
  "${(Q)words[1]}" --complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null | while IFS= read -r line; do
    if [[ $line == :files ]]; then compset -P 1 '--*='; _files; else compadd -- "${line#=}"; fi
  done
  return 0
}
compdef _probe probe)";

constexpr std::string_view kFish = R"(function __probe_complete
  set -l words (commandline -opc)
  set -l word (commandline -ct | string unescape)
  for line in ($words[1] --complete $words[2..] "$word" 2>/dev/null)
    if test "$line" = :files
      set -l flag (string match -r -- '^--[^=]*=' "$word")
      for path in (__fish_complete_path (string replace -r -- '^--[^=]*=' '' "$word"))
        printf '%s%s\n' "$flag" "$path"
      end
    else
      string sub -s 2 -- $line
    end
  end
end
complete -c probe -f -a '(__probe_complete)')";

// Where a line that is being typed has got to.
struct Cursor {
  const CLI::App* command = nullptr;
  const CLI::Option* option = nullptr;  // Whose value is being typed.
  size_t positionals = 0;
};

Cursor Follow(const CLI::App& app, std::span<const std::string> words, Endpoint& endpoint) {
  Cursor cursor{&app};
  for (const std::string& word : words) {
    const auto take = [&](const CLI::Option& option, const std::string& value) {
      if (option.check_name("--server")) endpoint.address = value;
      if (option.check_name("--tls-path")) endpoint.tls_path = value;
      if (option.check_name("--tls-server-name")) endpoint.server_name = value;
      if (option.check_name("--tls-passphrase-file")) endpoint.passphrase_file = value;
    };
    if (cursor.option != nullptr) {
      take(*std::exchange(cursor.option, nullptr), word);
    } else if (word.starts_with('-')) {
      const std::pair<std::string, std::string> flag =
          absl::StrSplit(word, absl::MaxSplits('=', 1));
      const CLI::Option* option = cursor.command->get_option_no_throw(flag.first);
      if (option == nullptr || option->get_expected_min() == 0) continue;
      if (flag.first == word) {
        cursor.option = option;
      } else {
        take(*option, flag.second);
      }
    } else if (cursor.command != &app) {
      ++cursor.positionals;
    } else if (const CLI::App* command = app.get_subcommand_no_throw(word)) {
      cursor.command = command;
    }
  }
  return cursor;
}

class Candidates {
 public:
  // The first `kept` characters of `typed` are no part of what is being completed.
  explicit Candidates(const std::string& typed, size_t kept = 0)
      : kept_(typed.substr(0, kept)), typed_(typed.substr(kept)) {}

  void Offer(const std::string& word) const {
    if (word.starts_with(typed_)) Print("=", kept_, word);
  }

  void OfferValues(const CLI::Option& option, const Endpoint& endpoint) const {
    // CLI11 shows the choices of an option as "TEXT:{on,off}".
    const std::string type = option.get_type_name();
    if (const size_t open = type.find('{'); open != std::string::npos) {
      const std::string choices = type.substr(open + 1, type.rfind('}') - open - 1);
      for (const std::string_view choice : absl::StrSplit(choices, ',')) Offer(std::string(choice));
      return;
    }
    Print(":files");
    for (const char* name : {"RUN", "TESTED", "REFERENCE", "SOURCE", "LEFT", "RIGHT"}) {
      if (option.get_positional() && option.get_name(true) == name) OfferRuns(endpoint);
    }
  }

 private:
  void OfferRuns(const Endpoint& endpoint) const {
    // A server that does not answer must not hang the shell.
    FlushOutput().IgnoreError();
    std::signal(SIGALRM, [](int) { _exit(0); });
    alarm(3);
    const absl::StatusOr<Connection> server = Connection::Open(endpoint);
    if (!server.ok()) return;
    for (const v1::Run& run : LatestJobs(server->Runs().value_or(std::vector<v1::Run>())))
      Offer(run.name());
  }

  const std::string kept_;
  const std::string typed_;
};

// The value begins at `start` in `typed`. Of a list, its last item is completed.
void CompleteValue(const CLI::Option& option, const std::string& typed, size_t start,
                   const Endpoint& endpoint) {
  const size_t comma = option.get_delimiter() == ',' ? typed.rfind(',') : std::string::npos;
  Candidates(typed, comma == std::string::npos ? start : comma + 1).OfferValues(option, endpoint);
}

}  // namespace

void Complete(const CLI::App& app, std::vector<std::string> words, Endpoint endpoint) {
  if (words.empty()) words.emplace_back();
  const Cursor cursor = Follow(app, std::span(words).first(words.size() - 1), endpoint);
  const Candidates candidates(words.back());
  const auto shown = [](const auto* part) { return !part->get_group().empty(); };
  if (cursor.option != nullptr) return CompleteValue(*cursor.option, words.back(), 0, endpoint);
  if (const size_t sign = words.back().find('=');
      words.back().starts_with("--") && sign != std::string::npos) {
    const CLI::Option* option = cursor.command->get_option_no_throw(words.back().substr(0, sign));
    if (option != nullptr && option->get_expected_min() > 0)
      CompleteValue(*option, words.back(), sign + 1, endpoint);
  } else if (words.back().starts_with('-')) {
    for (const CLI::Option* option : cursor.command->get_options(shown)) {
      for (const std::string& name : option->get_lnames()) candidates.Offer("--" + name);
    }
  } else if (cursor.command == &app) {
    for (const CLI::App* command : app.get_subcommands(shown))
      candidates.Offer(command->get_name());
  } else {
    const auto positionals = cursor.command->get_options(&CLI::Option::get_positional);
    if (positionals.empty()) return;
    const CLI::Option& next = *positionals[std::min(cursor.positionals, positionals.size() - 1)];
    if (cursor.positionals < positionals.size() || next.get_expected_max() > 1) {
      candidates.OfferValues(next, endpoint);
    }
  }
}

void AddCompletionCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "completion",
      .summary = "Print the script with which a shell completes probe's words",
      .examples = {
          {"For ~/.bashrc: source <(probe completion bash)", "completion bash"},
          {"For ~/.config/fish/config.fish: probe completion fish | source", "completion fish"}}};
  auto& shell = line.Keep<std::string>();
  line.AddLocal(help,
                [&shell] {
                  WriteOutputLine(shell == "bash" ? kBash : shell == "zsh" ? kZsh : kFish);
                  return Exit::kNothingFound;
                })
      .add_option("SHELL", shell, "Its name")
      ->required()
      ->check(CLI::IsMember({"bash", "zsh", "fish"}));
}

}  // namespace probe
