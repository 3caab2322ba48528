#pragma once

#include <string>
#include <vector>

namespace patchfeed::cli {

// The command line's grammar, as the parser has it.
struct Grammar {
  struct Flag {
    std::string name;  // "--json"
    std::string summary;
    bool takes_value = false;
    std::vector<std::string> choices;
  };
  struct Command {
    std::string path;  // "" for the program, "cache", "cache list"
    std::string summary;
    std::vector<Flag> flags;
    std::vector<std::string> words;  // what may come next, if not a file
  };
  std::vector<Command> commands;
};

// `shell` is bash, zsh or fish.
std::string completion_script(const Grammar& grammar, const std::string& shell);

}  // namespace patchfeed::cli
