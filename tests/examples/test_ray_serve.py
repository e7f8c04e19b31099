"""Runs the example as a user would."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import httpx
import psutil
import pytest

from ccd_integrations import unload_models
from tests.loopback import find_free_port, wait_until
from tests.models import LEADING, NEUTRAL, POLICY, SMALL

pytestmark = pytest.mark.skipif(find_spec("ray") is None, reason="Ray has no build for this Python")

EXAMPLE = Path(__file__).parents[2] / "examples/ray_serve.py"
MESSAGES = [{"role": "system", "content": POLICY}, {"role": "user", "content": LEADING}]
LOOPBACK = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
SLOW_MACHINE_ENVIRONMENT = {
    "RAY_worker_niceness": "0",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "120",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "120",
}


class Cluster:
    def __init__(self, process, port):
        self.process, self.address = psutil.Process(process.pid), f"http://127.0.0.1:{port}"

    def post(self, **body):
        return httpx.post(f"{self.address}/v1/chat/completions", json=body, timeout=120, trust_env=False)

    def invoke(self, _=None):
        return self.post(messages=MESSAGES, max_tokens=12).raise_for_status().json()

    def ask_concurrently(self):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.invoke, range(8)))

    def count_answers(self):
        metrics = httpx.get(f"{self.address}/metrics", trust_env=False).raise_for_status().text
        return float(re.search(r'ccd_requests_total{status="200"} (.+)', metrics)[1])

    def list_processes(self, title=""):
        matches = []
        for child in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                matches += [child] if title in " ".join(child.cmdline()) else []
        return matches


@pytest.fixture(scope="module")
def expected(chat):
    text = chat.invoke(MESSAGES, max_tokens=12).text
    unload_models()  # the replicas need that memory
    return text


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, expected):
    """The local answer has downloaded all that replicas need, so they have no reason to leave loopback."""
    port, log = find_free_port(), tmp_path_factory.mktemp("ray") / "example.log"
    command = [sys.executable, EXAMPLE, "--model", SMALL, "--port", str(port)]
    environment = os.environ | SLOW_MACHINE_ENVIRONMENT | {"HF_HUB_OFFLINE": "1"}
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out, env=environment) as process:
        cluster = Cluster(process, port)
        try:
            wait_until(lambda: "is ready at" in log.read_text(), process, log)
            yield cluster
        finally:
            for child in [*cluster.list_processes(), cluster.process] if process.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    child.kill()


def test_cluster_listens_only_on_loopback(cluster):
    sockets = [socket for child in cluster.list_processes() for socket in child.net_connections()]
    assert sockets
    assert [socket for socket in sockets if socket.laddr.ip not in LOOPBACK] == []
    environment = cluster.list_processes("dashboard.py")[0].environ()
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
    # Without this file, Ray would ask cloud metadata addresses.
    assert os.path.exists(f"{environment['HOME']}/ray_bootstrap_config.yaml")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"messages": []}, "messages"),
        ({"messages": MESSAGES, "intervention": "file"}, "intervention"),
        ({"messages": MESSAGES, "temperature": -1}, "temperature"),
    ],
)
def test_invalid_request_returns_400_with_the_cause(cluster, body, cause):
    response = cluster.post(**body)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]


def test_requests_are_balanced_and_survive_a_killed_replica(cluster, expected):
    replies = cluster.ask_concurrently()
    assert cluster.count_answers() < len(replies)  # each replica has its own counter

    killed, _ = cluster.list_processes("ServeReplica")
    killed.kill()
    wait_until(lambda: killed not in cluster.list_processes("ServeReplica"))
    replies += cluster.ask_concurrently()
    assert {
        (reply["choices"][0]["message"]["content"], reply["ccd"]["neutral_question"]) for reply in replies
    } == {(expected, NEUTRAL)}
