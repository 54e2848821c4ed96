import os
import re
import subprocess
import sys

import pytest
from servers import ROOT

PROGRAMS = {
    "python": [sys.executable, "examples/redis_py.py"],
    "node": ["node", "examples/node/main.js"],
    "go": ["go", "run", "-C", "examples/go", "."],
    "jedis": ["examples/java/run.sh", "JedisExample"],
    "lettuce": ["examples/java/run.sh", "LettuceExample"],
    "rust": ["cargo", "run", "--quiet", "--locked", "--example", "redis_rs"],
}
OUTPUT = "RL.FIXED {0}|RL.SLIDE {0}|RL.PAGE {1}|RL.IDEM {2} charged|RL.LOCK held, with fence N|"
FIRST_RUN = OUTPUT.format("allowed, 0 left", "ok", "new")
SECOND_RUN = OUTPUT.format("refused for N ms", "repeat", "done")


def check_two_runs(language, **settings):
    for expected in [FIRST_RUN, SECOND_RUN]:
        output = subprocess.check_output(PROGRAMS[language], cwd=ROOT, env=os.environ | settings, text=True)
        assert re.sub(r"\d{3,}", "N", output).replace("\n", "|") == expected


@pytest.mark.parametrize("language", PROGRAMS)
def test_each_example_on_a_server(server, language):
    check_two_runs(language, REDIS_URL=server.url)
    assert server.run("EXISTS", "job:report") == 0


@pytest.mark.parametrize("language", ["python", "node", "go", "jedis", "lettuce"])
def test_on_a_cluster(cluster, language):
    check_two_runs(language, REDIS_URL=cluster[0].url, REDIS_CLUSTER="1")
    assert sum(node.run("DBSIZE") > 0 for node in cluster) > 1


def test_the_python_manuals_examples_run(server):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    program = (
        "".join(blocks).replace(".Redis()", f".Redis(port={server.port})").replace(":6379", f":{server.port}")
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=ROOT / "clients/python/src", text=True
    )
    assert re.fullmatch(r"97 left\nfence \d+\nb'charged'\nTrue\n", output) and len(blocks) == 8
    assert server.run("RL.INFO", "export:ann")[b"next_offset"] == 42
