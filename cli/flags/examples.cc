// The examples that end each command's help.

#include "cli/flags/command_line.h"

namespace probe {
namespace {

struct Example {
  std::string_view purpose;
  std::string_view words;  // After "probe"; the first is the command.
};

constexpr Example kExamples[] = {
    {"List the runs of this host's server", "runs --tls-path certs"},
    {"The same of another host's, for a script", "runs --server bench:59208 --json"},
    {"Wait for the verdicts, and report them", "results first-try --wait"},
    {"Print failures as they are found", "results first-try --follow"},
    {"List some of the calls", "results first-try --verdict fail,warn --op '*norm*' --rank 0-3"},
    {"By its id", "show first-try 0:0:103"},
    {"By its name", "show first-try Functional.gelu.0.backward --step 2"},
    {"Write a script and its data into a folder", "repro first-try 0:0:103 -o bug/"},
    {"A page for a vendor, with no tensor's values", "report first-try -o report.html"},
    {"With values, and repros to download", "report first-try -o report.html --values"},
    {"For CI", "report first-try --wait --junit probe.xml"},
    {"Judge by other thresholds", "recheck first-try --config thresholds.json"},
    {"Judge by one of msprobe's standards", "recheck first-try --standard two_way"},
    {"Capture the next two steps whole", "capture long-run up --steps 2"},
    {"Have one rank send its flight recorder", "capture long-run send --rank 3"},
    {"Two runs of the server", "compare new old"},
    {"Two dumps, with msprobe's workbooks", "compare ./npu-dump ./gpu-dump -o output"},
    {"Two runs, with the table and pictures", "compare-grads ./npu-grads ./gpu-grads -o output"},
    {"Merge what compare wrote", "merge_result -i output -o merged --config apis.yaml"},
    {"One run, with its overflow levels", "graph first-try --step 0 -oc"},
    {"Two dumps, side by side", "graph ./npu-dump ./gpu-dump -o output"},
    {"In a run", "first-nan first-try"},
    {"In some steps of a dump", "first-nan ./dump --step 100-120"},
    {"Of every step", "ranks first-try"},
    {"The latest norm of every tensor, across ranks", "metrics long-run"},
    {"One layer's gradients, thinned",
     "metrics long-run --stream reduced_gradient --name 3.mlp --points 200"},
    {"The earliest tensor that misbehaved", "alerts long-run"},
    {"Wait for the first alert", "alerts long-run --follow --limit 1"},
    {"One module's records", "find first-try Module.blocks.0 --step 0"},
    {"One call's tensors", "find first-try 0:0:103"},
    {"Print a tensor of a dump", "tensor ./dump Functional.linear.0.forward.output.0"},
    {"Save a call's input", "tensor first-try 0:0:103.input.self -o input.pt"},
    {"Two files", "diff mine.pt golden.npy --rtol 1e-5"},
    {"One tensor in two runs", "diff new old Functional.linear.0.forward.output.0 --step 3"},
    {"On every rank of a job", "exec --config config.json -- torchrun --nproc-per-node 8 train.py"},
    {"Does the loss come back without the suspects?", "exec --fix first-try -- python train.py"},
    {"Without one operator", "exec --fix-op aten::mm -- python train.py"},
    {"What exec --fix would replace", "suspects first-try"},
    {"On this host's processor", "check ./dump"},
    {"On two accelerators, keeping the results", "check ./dump --device 0,1 -n 2 -o checked"},
    {"The server's runs", "ui"},
    {"Two dump folders, on a port of your choosing", "ui ./dump ./dump-before --port 8080"},
    {"As a dump folder", "export first-try -o dump --step 0"},
    {"Whole, with its verdicts", "export first-try --file first-try.probe"},
    {"A dump folder", "import ./dump --run from-msprobe"},
    {"An exported file", "import first-try.probe"},
    {"From the job's working folder", "upload probe-spool"},
    {"Two runs", "delete first-try second-try"},
    {"Into a new folder", "backup /backups/monday"},
    {"Then serve it with probe-server --data store", "restore /backups/monday store"},
    {"The running server's", "check-store"},
    {"A backup", "check-store /backups/monday"},
    {"A new set, for a server that is dialled by this name", "certs certs --host bench"},
    {"One that may only read", "certs certs --add dashboards --role reader"},
    {"Take it back", "certs certs --revoke dashboards"},
    {"Of another host's server", "status --server bench:59208"},
    {"In a server's own pod", "health --tls-path /etc/probe/tls"},
    {"With the job's own settings", "doctor config.json"},
    {"For ~/.bashrc: source <(probe completion bash)", "completion bash"},
    {"For ~/.config/fish/config.fish: probe completion fish | source", "completion fish"},
};

}  // namespace

std::string ExamplesOf(const std::string& command) {
  std::string text;
  for (const auto& [purpose, words] : kExamples) {
    if (words.substr(0, words.find(' ')) != command) continue;
    absl::StrAppend(&text, text.empty() ? "EXAMPLES:\n" : "", "  # ", purpose, "\n  probe ", words,
                    "\n");
  }
  return text;
}

}  // namespace probe
