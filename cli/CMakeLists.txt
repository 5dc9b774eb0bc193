# The `probe` program, from its lowest layer up. web/ lies between the last two.

# Prints answers as text and as JSON. It asks nothing of a server.
probe_library(probe_terminal FOLDER terminal
  DEPS probe_analysis probe_view
  PCH ${PROBE_PCH_BASE} <probe/v1/query.pb.h> <probe/view/commands.pb.h>)

# Reaches the run that a user names: on a server, in a dump, or in the folder that a check keeps.
probe_library(probe_runs FOLDER runs
  DEPS probe_folder_shard probe_run_ut probe_terminal
  PCH ${PROBE_PCH_GRPC} <probe/v1/query.pb.h>)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS runs/repro_script.py)
file(READ runs/repro_script.py script)
configure_file(runs/repro_script.cc.in ${PROBE_GENERATED_DIR}/repro_script.cc @ONLY)
target_sources(probe_runs PRIVATE ${PROBE_GENERATED_DIR}/repro_script.cc)

# One file for each command, and a folder of the same name for a command that needs more.
probe_library(probe_commands FOLDER commands
  DEPS probe_backup probe_checkpoint probe_cli11 probe_compare_files probe_gradients probe_nan_analyze
       probe_runs probe_vis probe_web
  PCH ${PROBE_PCH_GRPC} <probe/v1/query.pb.h> <probe/view/commands.pb.h> <CLI/CLI.hpp>)

# Python files that `probe` finds beside its own folder.
set(share ${PROJECT_BINARY_DIR}/share/probe)
configure_file(commands/exec/sitecustomize.py ${share}/exec/sitecustomize.py COPYONLY)
configure_file(commands/compare_grads/plots.py ${share}/gradient_plots.py COPYONLY)
configure_file(commands/check/references.py ${share}/check_references.py COPYONLY)

add_executable(probe main.cc)
target_link_libraries(probe PRIVATE probe_commands)
