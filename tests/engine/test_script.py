"""A score.py on the local stack, under the real azureml-inference-server-http."""

import psutil
import pytest

from tests.support import Load, http, post

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_passphrase")]

SCRIPT = """
import importlib.util, json, os
from helper import shout

def init():
    global word
    with open(os.path.join(os.environ["AZUREML_MODEL_DIR"], "model.v1", "word.txt")) as file:
        word = file.read()

def run(data):
    sees_ours = importlib.util.find_spec("pulumi") is not None
    return {"word": shout(word), "inputs": json.loads(data)["inputs"], "sees_ours": sees_ours}
"""


def test_a_scoring_script_serves_is_guarded_and_is_replaced_safely(workspace):
    workspace.write("handlers/mine/score.py", SCRIPT)
    workspace.write("handlers/mine/helper.py", "shout = str.upper")
    workspace.write("handlers/mine/conda.yaml", "dependencies: [python=3.8, pip, pip: [six]]")
    word = workspace.write("model.v1/word.txt", "first ok")
    workspace.models("""
        m:
          cloud: azure
          source: ./model.v1
          handler: mine
          concurrency: 2
          smoke: {request: {inputs: 1}, expect: OK}
    """)
    assert "python=3.8 in handlers/mine/conda.yaml" in workspace.up().output
    endpoint = workspace.endpoints()["m"]
    reply = post(endpoint, {"inputs": "é"})
    assert reply.json() == {"word": "FIRST OK", "inputs": "é", "sees_ours": False}
    assert reply.headers["x-ms-server-version"] == "azmlinfsrv/1.5.1"
    processes = workspace.processes()
    assert len(processes) == 4  # the gateway, the server and its two workers
    sockets = [c for process in processes for c in process.net_connections()]
    addresses = {c.laddr for c in sockets if c.status == psutil.CONN_LISTEN}
    assert [address.ip for address in addresses] == ["127.0.0.1"] * 2
    for _, port in addresses:
        assert http.post(f"http://127.0.0.1:{port}/score", json={"inputs": 1}).status_code == 401

    with Load(endpoint, {"inputs": 1}) as load:
        word.write_text("nonsense")
        assert "does not contain 'OK'" in workspace.up(ok=False).output
        workspace.write("handlers/mine/helper.py", "import yaml")
        assert "No module named 'yaml'" in workspace.up(ok=False).output
        workspace.write("handlers/mine/helper.py", "shout = str.upper")
        word.write_text("second ok")
        assert "installing" not in workspace.up().output
    assert load.failures == []
    assert {reply.json()["word"] for reply in load.replies} == {"FIRST OK", "SECOND OK"}
    workspace.cli("down", "--yes")
    assert workspace.processes() == []
