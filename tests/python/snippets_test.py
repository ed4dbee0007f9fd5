"""Runs the code in README.md and docs/.

A page's blocks run in order, in a scratch directory that has examples/, with Weft's programs on
PATH and WEFT_SERVER naming a daemon with two devices.

| block    | runs                                                                  |
|----------|-----------------------------------------------------------------------|
| `sh`     | in one shell, but for `./dev` commands, which are what runs this test |
|          | and `pip install .`, which pip_install_test.py covers                 |
| `yaml`   | as a job                                                              |
| `python` | as one script with the page's others, where the first of them stands  |
| `json`   | is output, and only has to parse                                      |

If there is a testdata/pages/PAGE, its files are in the directory too, and its prepare.sh runs
first. A `yaml` block with only some sections, or a bare list of tasks, goes into its job.yaml.

Comments on the lines before a block change that.

| comment                     | meaning                                                    |
|-----------------------------|------------------------------------------------------------|
| `<!-- config -->`           | It is a config, with which a daemon must start.            |
| `<!-- flags: WORDS -->`     | For its `weft run`.                                        |
| `<!-- gpu -->`              | It runs only on the CUDA back end.                         |
| `<!-- needs: PROGRAM -->`   | It runs only where that is installed.                      |
| `<!-- file: NAME -->`       | It is saved under this name too, whatever its language.    |
| `<!-- tested elsewhere -->` | Anywhere in a page: the page has a test of its own.        |

A line that ends in `# prints TEXT` must print that as a line.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import ROOT, free_port, program

BLOCK = re.compile(
    r"^((?: *<!--[^\n]*-->\n\n?)*)( *)```(\w*)\n(.*?)^\2```$", re.MULTILINE | re.DOTALL
)
MARKS = {"config", "flags", "gpu", "needs", "file"}
PAGES = [
    str(page.relative_to(ROOT))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if "<!-- tested elsewhere -->" not in page.read_text() and BLOCK.search(page.read_text())
]


@dataclass
class Block:
    line: int
    marks: list[str]
    language: str
    text: str

    def setting(self, key):
        return next((m.partition(": ")[2] for m in self.marks if m.startswith(f"{key}: ")), "")

    def runs_on(self, backend):
        installed = shutil.which(self.setting("needs") or "bash")
        return installed and (backend == "cuda" or "gpu" not in self.marks)


def blocks_of(text):
    return [
        Block(
            text.count("\n", 0, found.start(4)) + 1,
            re.findall(r"<!-- (.*?) -->", found[1]),
            found[3],
            textwrap.dedent(found[4]),
        )
        for found in BLOCK.finditer(text)
    ]


def whole_job(text, directory):
    if re.search(r"(?m)^tasks:", text):
        return text
    yaml = pytest.importorskip("yaml")
    job, part = (
        yaml.load(source, yaml.BaseLoader)  # All scalars stay text, as they do for Weft.
        for source in ((directory / "job.yaml").read_text(), text)
    )
    for key, value in ({"tasks": part} if isinstance(part, list) else part).items():
        job[key] = job.get(key, {}) | value if isinstance(value, dict) else value
    return json.dumps(job)


def write_script(blocks, directory):
    """Returns the shell script that runs them all, and the lines that it must print."""
    shell = ["bash prepare.sh"] if (directory / "prepare.sh").exists() else []
    python = []
    for block in blocks:
        name = block.setting("file")
        shell.append(f"echo '(the block at line {block.line})' >&2")
        if name:
            shell.append(f"printf %s {shlex.quote(block.text)} >{shlex.quote(name)}")
        if "config" in block.marks:
            continue
        if block.language == "sh":
            shell.append(re.sub(r"(?m)^(\./dev |pip install \.).*", "", block.text))
        elif block.language == "yaml":
            (directory / f"line{block.line}.yaml").write_text(whole_job(block.text, directory))
            shell.append(f"weft run line{block.line}.yaml {block.setting('flags')}")
        elif block.language == "python":
            if not python:
                shell.append("python page.py")
            # So that a traceback has the page's own line numbers.
            python += [""] * (block.line - 1 - len(python)) + block.text.splitlines()
    (directory / "page.py").write_text("\n".join(python))
    return "\n".join(shell), re.findall(r"# prints (.*)", "".join(b.text for b in blocks))


def run_page(text, daemon, backend, directory):
    blocks = [block for block in blocks_of(text) if block.runs_on(backend)]
    script, promised = write_script(blocks, directory)
    shutil.copytree(ROOT / "examples", directory / "examples")
    for name in ("dist", "proto", "deploy"):
        (directory / name).symlink_to(ROOT / name)
    path = [program("weft").parent, os.path.dirname(sys.executable), os.environ["PATH"]]
    env = {
        **os.environ,
        "PATH": os.pathsep.join(map(str, path)),
        "WEFT_SERVER": daemon.address,
        "XDG_RUNTIME_DIR": str(daemon.directory / "runtime"),
    }
    os.makedirs(env["XDG_RUNTIME_DIR"], 0o700, exist_ok=True)
    with (directory / "printed").open("w+") as printed:
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOWAIT)
        finally:
            os.killpg(shell.pid, signal.SIGTERM)  # With whatever it left in the background.
    lines = (directory / "printed").read_text(errors="replace").splitlines()
    assert shell.wait() == 0, "\n".join(lines[-30:])
    assert [line for line in promised if line not in lines] == [], "\n".join(lines[-30:])


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_code_runs(page, daemon, backend, tmp_path):
    if (files := ROOT / "tests/python/testdata/pages" / Path(page).stem).exists():
        shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    run_page((ROOT / page).read_text(), daemon, backend, tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_a_daemon_starts_with_a_pages_configs_and_no_block_is_passed_over(page, start_daemon):
    for block in blocks_of((ROOT / page).read_text()):
        assert {mark.partition(":")[0] for mark in block.marks} <= MARKS, block
        if "config" in block.marks:
            text = re.sub(r"(?<=127.0.0.1:)\d+", lambda _: str(free_port()), block.text)
            assert start_daemon(config=text).stub().is_serving()
        elif block.language == "json":
            assert all(map(json.loads, block.text.splitlines()))
        else:
            assert block.language in ("", "sh", "yaml", "python") or block.setting("file"), block


@pytest.mark.parametrize(
    "block", ["sh\nfalse\ntrue", "yaml\ntasks: [{emit: x}]", "python\nprint(1)  # prints 2"]
)
def test_a_broken_block_is_caught(block, cpu_daemon, tmp_path):
    with pytest.raises(AssertionError):
        run_page(f"Text.\n\n```{block}\n```\n", cpu_daemon, "cpu", tmp_path)
