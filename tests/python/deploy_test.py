"""What can be checked of deploy/ and docs/admins/operations.md on one machine without systemd."""

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import ROOT, certificate, program, run_program

DEPLOY = ROOT / "deploy"
TARBALL = ROOT / "dist/weft-linux-x86_64.tar.gz"


PAGE = (ROOT / "docs/admins/operations.md").read_text()
DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
UNITS = ["weftd.service", "weftd-user.service"]


def settings_of(unit):
    return dict(re.findall(r"^(\w+)=(.*)", (DEPLOY / unit).read_text(), re.MULTILINE))


def pod():
    """Its config and its spec."""
    config_map, daemon_set = yaml.safe_load_all((DEPLOY / "kubernetes/weft.yaml").read_text())
    return config_map["data"]["weft.yaml"], daemon_set["spec"]["template"]["spec"]


def deployment(name):
    """weftd's arguments there, and how many seconds it has between SIGTERM and SIGKILL."""
    if name in UNITS:
        settings = settings_of(name)
        variable, value = settings["Environment"].split("=")
        command = shlex.split(settings["ExecStart"].replace(f"${{{variable}}}", value))
        return command[1:], int(settings["TimeoutStopSec"])
    _, *entry = json.loads(DOCKERFILE.partition("ENTRYPOINT")[2])
    if name == "pod":
        _, spec = pod()
        return entry + spec["containers"][0]["args"], spec["terminationGracePeriodSeconds"]
    if name == "image":
        return entry, 10  # Docker's default.
    grace, arguments = re.search(
        r"docker run .*--stop-timeout (\d+) .* weft (.*)", DOCKERFILE
    ).groups()
    return entry + arguments.split(), int(grace)


def last_of(flag, arguments, otherwise=None):
    return dict(itertools.pairwise(arguments)).get(flag, otherwise)


def need(tool):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")


@pytest.mark.parametrize("name", UNITS)
def test_systemd_accepts_the_unit(name, tmp_path):
    need("systemd-analyze")
    unit = tmp_path / "weftd.service"
    unit.write_text(
        re.sub(r"[^=\s]*/bin/weftd", str(program("weftd")), (DEPLOY / name).read_text())
    )
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0
    assert "weftd.service" not in done.stderr


def test_the_alerts_are_valid_and_fire():
    need("promtool")
    subprocess.run(["promtool", "check", "rules", DEPLOY / "monitoring/alerts.yaml"], check=True)
    subprocess.run(
        ["promtool", "test", "rules", DEPLOY / "monitoring/alerts_test.yaml"], check=True
    )


def test_the_pods_command_and_config_are_accepted_and_its_ports_agree(tmp_path):
    text, spec = pod()
    [container] = spec["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    certificate(tmp_path, "tls")
    (tmp_path / "weft.yaml").write_text(text.replace(mounts["tls"], str(tmp_path)))

    arguments = [word.replace(mounts["config"], str(tmp_path)) for word in deployment("pod")[0]]
    assert "training" in run_program("weftd", *arguments, "--check-config").ok().stdout

    config = yaml.safe_load(text)
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert config["listen"] == [f"0.0.0.0:{ports['grpc']}", f"health:0.0.0.0:{ports['health']}"]
    assert config["web"]["listen"] == f"0.0.0.0:{ports['web']}"
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert container[probe]["grpc"]["port"] == ports["health"]


@pytest.mark.parametrize("name", [*UNITS, "image", "pod"])
def test_without_a_gpu_it_fails_and_does_not_serve_on_the_cpu(name, start_daemon):
    devices = last_of("--devices", deployment(name)[0])
    with pytest.raises(RuntimeError, match="exited with 2: weftd: can't use the GPU"):
        start_daemon("--devices", devices, devices=None, env={"CUDA_VISIBLE_DEVICES": ""})


def default_seconds():
    """Those of weftd's flags that have any, from its help."""
    text = " ".join(run_program("weftd", "--help").ok().stdout.split())
    found = re.findall(r"(--[\w-]+-seconds) S .*?By default (\d+)", text)
    return {flag: int(seconds) for flag, seconds in found}


@pytest.mark.parametrize("name", UNITS)
def test_systemd_tries_again_for_as_long_as_the_gpu_is_not_ready(name):
    settings = settings_of(name)
    assert (settings["Restart"], settings["StartLimitIntervalSec"]) == ("on-failure", "0")
    assert str(os.EX_TEMPFAIL) not in settings["RestartPreventExitStatus"].split()
    assert int(settings["TimeoutStartSec"]) > default_seconds()["--gpu-wait-seconds"]


@pytest.mark.parametrize("name", [*UNITS, "docker run", "pod"])
def test_the_grace_time_is_the_sum_of_the_steps_of_a_stop(name):
    # The page's table of those steps.
    steps = dict(re.findall(r"^\| (drain|suspend|save) \|.*\| (\d+) s \|$", PAGE, re.MULTILINE))
    arguments, grace = deployment(name)
    assert len(steps) == 3 and grace == sum(map(int, steps.values()))
    for flag, default in default_seconds().items():
        if (step := flag.removeprefix("--").removesuffix("-seconds")) in steps:
            assert int(last_of(flag, arguments, default)) == default == int(steps[step])

    config = yaml.safe_load(pod()[0])
    quota = int(config["defaults"]["quotas"]["disk"].removesuffix("GiB")) << 30
    assert len(config["tenants"]) * quota / 200e6 <= int(steps["save"])


def test_the_image_starts_to_save_before_docker_would_kill_it():
    arguments, grace = deployment("image")
    assert int(last_of("--drain-seconds", arguments)) < grace


def test_doctor_passes_on_the_config_of_the_operations_page(start_daemon, backend):
    [config] = re.findall(r'weft.yaml" <<END\n(.*?)^END', PAGE, re.MULTILINE | re.DOTALL)
    text = subprocess.check_output(["bash", "-c", f"cat <<END\n{config}END"], text=True)
    lines = start_daemon(backend=backend, config=text).weft("doctor", "--json").ok().lines
    complaints = [line["check"] for line in lines if line["result"] != "ok"]
    assert complaints == (["driver"] if backend == "cpu" else [])
    assert any(line["check"] == "compiler" and "works" in line["text"] for line in lines)


@pytest.mark.skipif(not TARBALL.exists(), reason="needs ./dev package")
def test_the_operations_page_can_be_followed_to_the_letter(tmp_path):
    need("systemctl")
    blocks = re.findall(r"^```sh\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    script = "trap 'kill \"$daemon\"; wait' EXIT\n" + "\n".join(blocks)
    (tmp_path / "dist").symlink_to(TARBALL.parent)
    # pytest's own directories can be too long for a socket's path.
    with tempfile.TemporaryDirectory() as prefix:
        environment = {"PATH": os.defpath, "ROOT": prefix, "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=environment)
        assert done.returncode == 0, Path(prefix, "var/log/weftd.log").read_text()
        assert Path(prefix, "etc/systemd/system/multi-user.target.wants/weftd.service").is_symlink()
    result = np.load(min((tmp_path / "results").iterdir()))
    assert result.any()
    for name in ("after-upgrade.npy", "after-restore.npy"):
        np.testing.assert_array_equal(np.load(tmp_path / name), result)
