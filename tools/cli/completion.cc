#include "completion.h"

#include <fmt/core.h>

#include <algorithm>

namespace patchfeed::cli {
namespace {

std::string spaced(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + word;
  return text;
}

// Where it offers nothing, the shell offers files.
std::string bash_script(const Grammar& grammar) {
  std::vector<std::string> paths;
  std::string values;
  std::string commands;
  for (const Grammar::Command& command : grammar.commands) {
    if (!command.path.empty()) paths.push_back(fmt::format("'{}'", command.path));
    std::vector<std::string> flags;
    for (const Grammar::Flag& flag : command.flags) {
      flags.push_back(flag.name);
      if (flag.takes_value)
        values += fmt::format("    '{}:{}') offered='{}' ;;\n", command.path, flag.name, spaced(flag.choices));
    }
    commands +=
        fmt::format("    '{}') flags='{}' offered='{}' ;;\n", command.path, spaced(flags), spaced(command.words));
  }
  std::string known;
  for (const std::string& path : paths) known += (known.empty() ? "" : " | ") + path;
  return fmt::format(R"(_patchfeed() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} found='' flags='' offered='' i
  for ((i = 1; i < COMP_CWORD; i++)); do
    [[ ${{COMP_WORDS[i]}} == -- ]] && return 0
    case "${{found:+$found }}${{COMP_WORDS[i]}}" in
      {}) found="${{found:+$found }}${{COMP_WORDS[i]}}" ;;
    esac
  done
  case $found in
{}  esac
  [[ $word == -* ]] && offered=$flags
  case "$found:${{COMP_WORDS[COMP_CWORD - 1]}}" in
{}  esac
  COMPREPLY=($(compgen -W "$offered" -- "$word"))
}}
complete -o default -F _patchfeed patchfeed
)",
                     known, commands, values);
}

std::string fish_quoted(const std::string& text) {
  std::string quoted = "'";
  for (const char letter : text) quoted += std::string(letter == '\'' || letter == '\\' ? "\\" : "") + letter;
  return quoted + "'";
}

std::string fish_script(const Grammar& grammar) {
  std::vector<std::string> paths;
  paths.reserve(grammar.commands.size());
  for (const Grammar::Command& command : grammar.commands) paths.push_back(fish_quoted(command.path));
  std::string script = fmt::format(R"(function __patchfeed_in
    set -l found
    for word in (commandline -opc)[2..-1]
        contains -- (string join -- ' ' $found $word) {}; and set -a found $word
    end
    test "$found" = "$argv"
end
)",
                                   spaced(paths));
  for (const Grammar::Command& command : grammar.commands) {
    const std::string start = fmt::format("complete -c patchfeed -n '__patchfeed_in {}'", command.path);
    for (const std::string& word : command.words) {
      const auto next = std::ranges::find(grammar.commands, command.path.empty() ? word : command.path + " " + word,
                                          &Grammar::Command::path);
      script += fmt::format("{} -f -a {} -d {}\n", start, word,
                            fish_quoted(next == grammar.commands.end() ? "" : next->summary));
    }
    for (const Grammar::Flag& flag : command.flags) {
      const std::string value = !flag.choices.empty() ? " -x -a " + fish_quoted(spaced(flag.choices))
                                : flag.takes_value    ? " -r"
                                                      : "";
      script += fmt::format("{} -l {}{} -d {}\n", start, flag.name.substr(2), value, fish_quoted(flag.summary));
    }
  }
  return script;
}

}  // namespace

std::string completion_script(const Grammar& grammar, const std::string& shell) {
  if (shell == "fish") return fish_script(grammar);
  const std::string_view zsh =
      "(( $+functions[compdef] )) || { autoload -U +X compinit && compinit }\nautoload -U +X bashcompinit && "
      "bashcompinit\n";
  return std::string(shell == "zsh" ? zsh : "") + bash_script(grammar);
}

}  // namespace patchfeed::cli
