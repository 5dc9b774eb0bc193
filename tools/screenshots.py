"""Takes a picture of each view of the page, in light and dark, on a run with a planted fault."""

import argparse
import dataclasses
import itertools
import json
import os
import tempfile
from pathlib import Path

import torch

from probe import TrainerMon
from probe_selftest import workloads
from trials import faults, jobs, training
from trials.local_server import LocalServer
from trials.page import PATIENCE_MS, LocalPage, launch_chromium


def train_into_nan() -> None:
    model, step = workloads.build("small", False)
    for number in range(3):
        if number == 2:
            next(model.parameters()).detach().mul_(torch.finfo().max / 8)
        with jobs.captured(model):
            step()


def train_into_spike(config: Path) -> None:
    os.environ["MONITOR_OUTPUT_DIR"] = str(config.with_name("monitor_output"))
    model, optimizer, step = workloads.build_with_optimizer("small")
    monitor = TrainerMon(config)
    monitor.set_monitor(model, optimizer)
    for _ in range(30):
        step()
    spike = next(model.parameters()).register_hook(lambda gradient: gradient * 1000)
    step()
    spike.remove()
    for _ in range(10):
        step()
    monitor.stop()


def monitor_config(server: LocalServer, run: str) -> Path:
    keys = {
        "wg_distribution": True,
        "ur_distribution": True,
        "format": "tensorboard",
        "host": server.host,
        "port": server.port,
        "tls_path": str(server.certs),
        "run": run,
        "spool_path": str(server.folder / "spool"),
        "alert": {"rules": [{"rule_name": "AnomalyTurbulence", "args": {"threshold": 20}}]},
    }
    path = server.folder / "monitor.json"
    path.write_text(json.dumps(keys))
    return path


def take(server: LocalServer, model: str, folder: Path, widths: list[int]) -> None:
    from playwright.sync_api import expect  # noqa: PLC0415

    with LocalPage(server.command("ui")) as ui, launch_chromium() as browser:
        first = ui.ask("overview", run=model)["findings"][0]["first"]["id"]
        links = {
            "runs": ui.link(),
            "overview": ui.link("overview", run=model),
            "calls": ui.link("calls", run=model),
            "call": ui.link("call", run=model, id=first),
            "records": ui.link("records", run=model),
            "graph": ui.link("graph", run=model),
            "compare": ui.link("compare", run="diverged", reference="sound"),
            "monitor": ui.link("monitor", run="spiked"),
            "curve": ui.link("monitor", run="spiked", tensor="tokens.weight"),
            "histograms": ui.link("monitor", run="spiked", stream="adam_update"),
            "first-nan": ui.link("first-nan", run="diverged"),
        }
        page = browser.new_page()
        for (name, link), width in itertools.product(links.items(), widths):
            page.set_viewport_size({"width": width, "height": 1090})
            page.goto("about:blank")
            page.goto(link)
            page.wait_for_selector(".view > *")
            # One answer leads to the next question, so a view may seem ready between two of them.
            page.wait_for_load_state("networkidle", timeout=5 * PATIENCE_MS)
            expect(page.locator(".loading, [aria-busy]")).to_have_count(0, timeout=5 * PATIENCE_MS)
            for scheme in ("light", "dark"):
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=folder / f"{name}-{width}-{scheme}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the pictures")
    parser.add_argument("--model", default="distilgpt2", help="or a workload, such as small")
    parser.add_argument("--fault", default="wrong_epsilon", choices=faults.FAULTS)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the runs for next time")
    parser.add_argument("--widths", type=int, nargs="+", default=[1360], help="of the window")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = options.keep or Path(scratch)
        home.mkdir(exist_ok=True)
        with LocalServer(home) as server:
            if not server.attempts(options.model):
                fault = dataclasses.replace(faults.FAULTS[options.fault], workload=options.model)
                jobs.run(server.config(options.model, level="mix"), training.train_with, fault)
                jobs.run(server.config("diverged", "statistics", level="mix"), train_into_nan)
                sound = server.config("sound", "statistics", level="mix")
                jobs.run(sound, training.train, "small", 3)
            if not server.attempts("spiked"):
                jobs.run(None, train_into_spike, monitor_config(server, "spiked"))
            server.results(options.model, "--verdict", "fail")
            take(server, options.model, options.folder, options.widths)


if __name__ == "__main__":
    main()
