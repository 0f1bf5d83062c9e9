"""Run by test_scale.py, in namespaces of its own. It writes what it saw to found.json."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ip, folder = sys.argv[1], Path(sys.argv[2])
assert [name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl", "ip6"))] == ["lo"]
subprocess.run([ip, "link", "set", "lo", "up"], check=True)

# Without this file Ray asks the clouds' metadata servers where it is, even with usage statistics off.
(folder / "ray_bootstrap_config.yaml").write_text("{}")
sockets = tempfile.TemporaryDirectory(prefix="ky", ignore_cleanup_errors=True)  # their paths must be short

from kernyard.build import cache  # noqa: E402

os.environ.update(
    KERNYARD_CACHE=cache.root(),
    HOME=str(folder),
    RAY_TMPDIR=sockets.name,
    RAY_health_check_initial_delay_ms="0",
    RAY_health_check_period_ms="300",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # keeps it on loopback
)

import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

import kernyard as ky  # noqa: E402
from kernyard.checking.cluster import RayExecutor  # noqa: E402
from kernyard.checking.target import Setup  # noqa: E402

SOURCE = """#include <unistd.h>
void ky_init(void) { usleep(%d); }
int add(int n, const int x[n]) { return x[0] + %d; }"""
OPTIONS = {"against": (SOURCE % (0, 0)).encode(), "arguments": {"n": 1}, "ray": True}

small = {"num_cpus": 1, "object_store_memory": 80 << 20, "include_dashboard": False}
cluster = Cluster(initialize_head=True, head_node_args={**small, "resources": {"cortex-m4": 1}})
second = cluster.add_node(**small, resources={"cortex-m0": 1})
ray.init(cluster.address, log_to_driver=False)
found = {"progress": []}
on_board, waiting = RayExecutor("auto", Setup("cortex-m0", {}, None, (), 60, False)), []
futures, submit = [], RayExecutor.submit


def kill_own_worker(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def watched_submit(self, function, *arguments):
    """The node may happen to be idle when it is killed, so one worker is killed in mid-task too."""
    futures.append(submit(self, kill_own_worker if len(futures) == 7 else function, *arguments))
    return futures[-1]


def kill_midway(stage, done, total):
    if stage == "checking":
        found["progress"].append(done)
    if (stage, done) == ("checking", 8):
        waiting.extend(submit(on_board, time.sleep, 600) for _ in range(2))  # the second cannot start
        cluster.remove_node(second, allow_graceful=False)


RayExecutor.submit = watched_submit
sources = [(SOURCE % (number, number % 5 == 4)).encode() for number in range(20)]
verdicts = ky.check(sources, results=folder / "results.jsonl", progress=kill_midway, **OPTIONS)
names = [json.loads(line).get("name", "") for line in (folder / "results.jsonl").read_text().splitlines()]
found["stored"] = [name for name in names if name.startswith("candidate")]
found["reasons"] = [verdict.reason for verdict in verdicts]
found["ranked"] = sum(verdict.standing is not None for verdict in verdicts)
found["lost tasks"] = sum(future.exception() is not None for future in futures)
found["board gone"] = [str(future.exception(60)) for future in waiting]
on_board.shutdown()
found["nodes"] = sorted(node["Alive"] for node in ray.nodes())


def boards_held(_):
    return ray.get_runtime_context().get_assigned_resources().get("cortex-m4", 0)


executor = RayExecutor("auto", Setup("cortex-m4", {}, None, (), 60, False))
found["boards taken"] = executor.submit(boards_held, folder).result()
executor.shutdown()
try:
    ky.check(sources, target="pyocd:absent", **OPTIONS)
except ky.TargetError as error:
    found["absent board"] = str(error)

(folder / "found.json").write_text(json.dumps(found))
ray.shutdown()
cluster.shutdown()
sockets.cleanup()
