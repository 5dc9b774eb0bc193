// The page's files, which the build embeds.
#pragma once

#include <string_view>

namespace probe::ui {

// "index.html", "page.css", "main.js"... Empty if there is no such file.
std::string_view Asset(std::string_view name);

}  // namespace probe::ui
