// Exporting compiled programs as a C library that needs no compiler.

#pragma once

#include "program.hpp"

namespace acc {

// Writes `NAME.h` and `libNAME.a` to `folder`, with a function `NAME_ENTRY` for each entry. `settings` are those of
// `acc_export`, such as "library=shared".
inline void export_library(const std::string &name, const std::vector<std::pair<std::string, Program>> &entries,
                           const std::string &folder, const std::string &settings = "") {
    std::vector<const char *> names;
    std::vector<acc_program *> programs;
    for (const auto &[entry, program] : entries) {
        names.push_back(entry.c_str());
        programs.push_back(program.handle());
    }
    detail::check(acc_export, name.c_str(), programs.data(), names.data(), entries.size(), folder.c_str(),
                  settings.c_str());
}

}  // namespace acc
