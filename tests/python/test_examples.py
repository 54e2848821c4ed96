import os
import re
import subprocess
import sys

import pytest
import servers
from servers import ROOT

PROGRAMS = {
    "python": [sys.executable, "examples/redis_py.py"],
    "node": ["node", "examples/node/main.js"],
    "go": ["env", "GO111MODULE=off", "GOPATH=/usr/share/gocode", "go", "run", "examples/go/main.go"],
    "rust": ["cargo", "run", "--quiet", "--locked", "--example", "redis_rs"],
}
FIRST_RUN = "RL.FIXED allowed, 0 left|RL.SLIDE allowed, 0 left|RL.PAGE ok|RL.IDEM new charged|RL.LOCK held, with fence N|"
SECOND_RUN = "RL.FIXED refused for N ms|RL.SLIDE refused for N ms|RL.PAGE repeat|RL.IDEM done charged|RL.LOCK held, with fence N|"


def check_two_runs(language, **settings):
    for expected in [FIRST_RUN, SECOND_RUN]:
        output = subprocess.check_output(PROGRAMS[language], cwd=ROOT, env=os.environ | settings, text=True)
        assert re.sub(r"\d{3,}", "N", output).replace("\n", "|") == expected


@pytest.mark.parametrize("language", PROGRAMS)
def test_each_example_on_a_server(server, language):
    if language == "go" and not os.path.isdir("/usr/share/gocode/src/github.com/gomodule/redigo"):
        pytest.skip("this system has no package of redigo")
    check_two_runs(language, REDIS_URL=server.url)
    assert server.run("EXISTS", "job:report") == 0


@pytest.mark.parametrize("language", ["python", "node"])
def test_on_a_cluster(cluster, language):
    check_two_runs(language, REDIS_URL=cluster[0].url, REDIS_CLUSTER="1")
    assert sum(node.run("DBSIZE") > 0 for node in cluster) > 1


def test_the_orders_api_answers_its_curl_lines_as_shown(server):
    port = servers.free_port()
    shown = re.findall(r"^(curl .*)\n#> (.*)", (ROOT / "examples/orders/README.md").read_text(), re.MULTILINE)
    env = os.environ | {"REDIS_URL": server.url, "PYTHONPATH": "clients/python/src", "no_proxy": "*"}
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--app-dir",
        "examples/orders",
        "--port",
        str(port),
        "app:app",
    ]
    with servers.running(command, port, cwd=ROOT, env=env):
        lines = [line.replace(":8000", f":{port}") for line, _ in shown]
        answers = [subprocess.check_output(line, shell=True, env=env, text=True).strip() for line in lines]
    assert answers == [answer for _, answer in shown] and len(shown) == 8
