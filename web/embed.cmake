# Writes OUTPUT, which defines what assets.h declares, from the page's SOURCES and compiled MODULES.

function(embed name)
  set(bytes "")
  foreach(file ${ARGN})
    file(READ ${file} hex HEX)
    string(APPEND bytes ${hex})
  endforeach()
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  set(entries "${entries}  if (name == \"${name}\") return \"${bytes}\";\n" PARENT_SCOPE)
endfunction()

file(GLOB files ${MODULES}/*.js ${SOURCES}/*.html ${SOURCES}/*.svg)
foreach(file ${files})
  cmake_path(GET file FILENAME name)
  embed(${name} ${file})
endforeach()

# One style sheet, in which each view's rules follow the common ones.
file(GLOB sheets ${SOURCES}/*.css)
list(REMOVE_ITEM sheets ${SOURCES}/base.css)
embed(page.css ${SOURCES}/base.css ${sheets})

file(WRITE ${OUTPUT} "#include \"web/assets.h\"

std::string_view probe::ui::Asset(std::string_view name) {
${entries}  return {};
}
")
