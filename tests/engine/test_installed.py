"""Installed outside the checkout, with real models."""

import json
import shutil
import site
import subprocess
import sys
import venv

import pytest

from tests.support import REPO, Load, Workspace

pytestmark = [pytest.mark.slow, pytest.mark.long]

PARIS = {"inputs": "Paris is the [MASK] of France.", "parameters": {"top_k": 1}}


@pytest.fixture
def outside(tmp_path):
    """An empty folder, a new virtual environment, and a copy of the sources to install from."""
    ignore = shutil.ignore_patterns("__pycache__")
    for name in ("infra", "handlers"):
        shutil.copytree(REPO / name, tmp_path / "sources" / name, ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPO / name, tmp_path / "sources")
    venv.create(tmp_path / "env")
    workspace = Workspace(tmp_path / "fleet")
    workspace.root.mkdir()
    workspace.modelfleet = tmp_path / "env/bin/modelfleet"
    workspace.env["PIP_CONSTRAINT"] = str(shutil.copy(REPO / "constraints.txt", tmp_path))
    yield workspace
    workspace.kill(workspace.processes())


def install(workspace, requirement):
    pip = [sys.executable, "-m", "pip", "--python", workspace.modelfleet.with_name("python")]
    command = [*pip, "install", "--quiet", "--no-compile", "pip", requirement]
    workspace.run(command, workspace.env, ok=True)
    shutil.rmtree(workspace.root.with_name("sources"))


def init_up_and_invoke(workspace):
    workspace.cli("init", ".")
    output = workspace.cli("up", "--yes").output
    (best,) = json.loads(workspace.cli("invoke", "fill-mask", "--data", json.dumps(PARIS)).stdout)
    assert best["token_str"] == "capital"
    return output


def test_from_a_wheel_without_the_model_libraries(outside, tmp_path):
    # `build` makes the wheel from the source archive, so this covers both.
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, "sources"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)
    install(outside, next(tmp_path.glob("*.whl")))
    assert "installing the handler's requirements" in init_up_and_invoke(outside)
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))
    outside.cli("down", "--yes")
    assert outside.processes() == []
    shutil.rmtree(outside.root / ".modelfleet/envs")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_from_a_git_url_and_a_swap_of_real_models_under_load(outside, tmp_path):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "test"]):
        subprocess.run(
            ["git", *arguments], cwd=tmp_path / "sources", check=True, capture_output=True
        )
    # The libraries are borrowed, to save installing torch twice. A plain path brings no editable
    # install with it, so modelfleet itself can come only from the URL.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    install(outside, f"modelfleet[local] @ git+file://localhost{tmp_path}/sources")
    assert (packages / "modelfleet/_handlers/pipeline/handler.py").exists()
    assert "installing" not in init_up_and_invoke(outside)

    inventory = outside.root / "models.yaml"
    inventory.write_text(
        inventory.read_text().replace("google-bert/bert-base", "distilbert/distilbert-base")
    )
    with Load(outside.endpoints()["fill-mask"], PARIS, pause=0.25) as load:
        outside.cli("up", "--yes")
    assert load.failures == []
    assert len(set(load.served_by())) == 2
    scores = [reply.json()[0]["score"] for reply in load.replies]
    assert scores[0] != pytest.approx(scores[-1], abs=1e-4)
    outside.cli("down", "--yes")
    assert outside.processes() == []
