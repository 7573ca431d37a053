"""The release archive, and the files that deploy it."""

import os
import shlex
import subprocess
import tarfile
from collections.abc import Callable
from pathlib import Path

import kubernetes_validate
import requests
import yaml

from lab import BINARY, ROOT, free_port, wait_until


def test_the_release_archive_runs_the_demo_elsewhere_and_completes_flags(tmp_path: Path) -> None:
    environment = os.environ | {"CARGO_TARGET_DIR": str(tmp_path)}
    archive = Path(subprocess.check_output([ROOT / "packaging/release", BINARY], env=environment, text=True).strip())
    subprocess.run(["sha256sum", "-c", f"{archive.name}.sha256"], cwd=archive.parent, check=True)
    with tarfile.open(archive) as contents:
        contents.extractall(tmp_path, filter="data")
    folder, address = tmp_path / archive.name.removesuffix(".tar.gz"), f"127.0.0.1:{free_port()}"
    command = ["./tidewheel", "serve", "--demo", "--listen", address]
    with subprocess.Popen(command, cwd=folder, env={"TMPDIR": str(tmp_path)}) as demo:
        try:
            assert wait_until(lambda: requests.get(f"http://{address}/trending").json().get("entries"))
            assert "<title>" in requests.get(f"http://{address}/").text
        finally:
            demo.terminate()
    typed = "COMP_WORDS=(tidewheel replay --time-f); COMP_CWORD=2; _tidewheel tidewheel --time-f replay"
    script = f"source completions/tidewheel.bash; {typed}; echo $COMPREPLY"
    assert subprocess.check_output(["bash", "-c", script], cwd=folder, text=True) == "--time-format\n"


def test_the_stateful_set_fits_the_schema_of_kubernetes_and_has_known_flags() -> None:
    resources = list(yaml.safe_load_all((ROOT / "packaging/statefulset.yaml").read_text()))
    for resource in resources:
        kubernetes_validate.validate(resource, "1.31", strict=True)
    arguments = resources[-1]["spec"]["template"]["spec"]["containers"][0]["args"]
    subprocess.run([BINARY, *arguments, "--help"], check=True, stdout=subprocess.DEVNULL)


def test_the_command_of_the_systemd_unit_keeps_its_state_where_the_unit_says(make: Callable, tmp_path: Path) -> None:
    lines = (ROOT / "packaging/tidewheel.service").read_text().replace("%S", str(tmp_path)).splitlines()
    unit = dict(line.split("=", 1) for line in lines if "=" in line)
    assert shlex.split(unit["ExecStart"])[1:] == ["serve"]
    make(bare=True).start(
        environment=dict(line.split("=")[1:] for line in lines if line.startswith("Environment="))
    ).stop()
    assert (tmp_path / unit["StateDirectory"] / "state/token").exists()
