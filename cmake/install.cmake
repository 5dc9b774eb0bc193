# `cmake --install`, which needs only the target `installed` to be built. What knows no torch is
# installed as it was compiled. What does is installed as source, to be fitted to the user's torch.
# tools/install.py does the work, from the description of the targets that is written here.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
add_custom_target(installed)

set(knows_torch probe::torch probe::torch_python)
set(description "version\t${PROJECT_VERSION}\ncompiler\t${CMAKE_CXX_COMPILER}\n")
foreach(folder proto common comparator query msprobe client server cli web)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(NOT type MATCHES "^(STATIC|SHARED|MODULE)_LIBRARY|EXECUTABLE")
      continue()
    endif()
    get_target_property(links ${target} LINK_LIBRARIES)
    foreach(link ${links})
      if(link IN_LIST knows_torch)
        list(APPEND knows_torch ${target})
      endif()
    endforeach()
    if(NOT target IN_LIST knows_torch)
      add_dependencies(installed ${target})
      string(APPEND description "${target}.file\t$<TARGET_FILE:${target}>\n")
    endif()
    string(APPEND description "${target}.links\t${links}\n")
    foreach(property TYPE SOURCE_DIR SOURCES INCLUDE_DIRECTORIES COMPILE_DEFINITIONS)
      string(APPEND description "${target}.${property}\t$<TARGET_PROPERTY:${target},${property}>\n")
    endforeach()
  endforeach()
endforeach()
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/targets.txt CONTENT "${description}"
     CONDITION $<COMPILE_LANGUAGE:CXX>)

install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
  COMMAND \"${CMAKE_COMMAND}\" -E env \"PYTHONPATH=${PROJECT_SOURCE_DIR}\" \"${Python_EXECUTABLE}\"
          -m tools.install \"${PROJECT_BINARY_DIR}\" \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\")")
