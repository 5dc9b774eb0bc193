"""Four ranks train while the server, its workers and the network fail in a seeded order."""

import collections
import os
import random
import signal
import time
from pathlib import Path

import pytest
import torch

from tests.e2e.helpers import wait_for, with_section
from trials import faults, jobs, training
from trials.flaky_link import FlakyLink
from trials.jobs import captured
from trials.local_server import LocalServer

RANKS = 4


def train(rank, steps, gate):
    """Takes each step once `gate` has a file for it. The last rank has a faulty kernel."""
    os.environ["RANK"] = str(rank)
    torch.manual_seed(rank)
    planted = faults.plant(faults.FAULTS["tf32_matmul"]) if rank == RANKS - 1 else None
    layers = torch.nn.Linear(64, 256), torch.nn.LayerNorm(256), torch.nn.GELU()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(256, 8))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(steps):
        wait_for((gate / str(step)).exists)
        batch = torch.randn(192, 64)
        with captured(model):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
    del planted
    return training.fingerprint(list(model.parameters()))


def workers_of(server):
    threads = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    return [int(pid) for thread in threads for pid in thread.read_text().split()]


class Mischief:
    def __init__(self, server, link, chance):
        self.server, self.link, self.chance = server, link, chance

    def pause(self, most):
        time.sleep(self.chance.uniform(0, most))

    def kill_server(self):
        self.server.stop(signal.SIGKILL)
        self.pause(0.3)
        self.server.start()

    def kill_worker(self):
        wait_for(lambda: workers_of(self.server))
        os.kill(self.chance.choice(workers_of(self.server)), signal.SIGKILL)

    def cut(self):
        self.link.cut(self.chance.choice([1, 2, 3]))

    def stall(self):
        self.link.stall()
        self.pause(0.6)
        self.link.resume()

    def lose_acknowledgements(self):
        """The server stores batches that the clients must then send again."""
        self.link.stall(to_server=False)
        self.pause(0.6)
        self.link.cut()
        self.link.resume()

    def stall_and_kill(self):
        self.link.stall()
        self.pause(0.3)
        self.kill_server()
        self.link.resume()


def outcome(server, run, events, link, seed):
    """Trains for a step for each event, and returns the ranks' weights and what was stored."""
    gate = server.folder / run
    gate.mkdir()
    # The queue is small, so that calls go through memory and through the spool.
    config = server.config(run, level="mix", queue_bytes=4 << 20, block_seconds=600)
    with_section(config, {"port": link.port})
    ranks = [jobs.Job(config, train, rank, len(events), gate) for rank in range(RANKS)]
    mischief = Mischief(server, link, random.Random(seed))
    (gate / "0").touch()
    wait_for(lambda: len(server.attempts(run)) == RANKS)
    for step, event in enumerate(events):
        (gate / str(step)).touch()
        if event is not None:
            mischief.pause(0.15)
            event(mischief)
    finished = [rank.finish() for rank in ranks]
    assert not any("LOST" in job.stderr or "left in" in job.stderr for job in finished)
    rows = sorted(server.results(run), key=lambda row: row["id"])
    attempts = [(a["finished"], a.get("gaps"), a["records"]) for a in server.attempts(run)]
    calls = [(r["id"], r["name"], r["step"], r["verdict"], r["reason"], r["score"]) for r in rows]
    return [job.value for job in finished], attempts, calls


@pytest.mark.parametrize("rounds", [1, pytest.param(12, marks=pytest.mark.slow)])
def test_every_call_is_stored_once_with_the_verdict_of_an_undisturbed_run(tmp_path, rounds):
    seed = int(os.environ.get("PROBE_SEED", "7"))
    m = Mischief
    events = [m.kill_server, m.stall_and_kill, *[m.kill_worker, m.cut, m.stall] * 2]
    events = (events + [m.lose_acknowledgements] * 2) * rounds
    random.Random(seed).shuffle(events)
    with LocalServer(tmp_path) as server, FlakyLink(server.port) as link:
        calm = outcome(server, "calm", [None] * len(events), link, seed)
        assert outcome(server, "stormy", events, link, seed) == calm
    _, attempts, calls = calm
    assert [attempt[:2] for attempt in attempts] == [(True, None)] * RANKS
    assert max(collections.Counter(call[0] for call in calls).values()) == 1
    assert {call[2] for call in calls} == set(range(len(events)))
    assert {call[0].split(":")[0] for call in calls if call[3] == "fail"} == {str(RANKS - 1)}
    assert not any((tmp_path / "spool").glob("*"))
