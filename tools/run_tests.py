"""`./dev test`: builds everything, runs every test and linter, and counts the cases."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

from lint import lint
from sources import ROOT
from tally import Tally


def count_report(label: str, report: str, tally: Tally) -> None:
    """Adds the cases of a JUnit report."""
    for case in ElementTree.parse(report).iter("testcase"):
        if case.find("failure") is not None or case.find("error") is not None:
            tally.failures.append(f"{label} {case.get('classname', '')}.{case.get('name')}")
        elif case.find("skipped") is not None or case.get("status") == "notrun":
            tally.skipped += 1
        else:
            tally.passed += 1


def count_cases(label: str, result: dict[str, Any], tally: Tally) -> None:
    """Adds one run of a test program, from its JUnit report."""
    known_failures = len(tally.failures)
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            count_report(label, unquote(urlparse(output["uri"]).path), tally)
    # A program can pass every case and then crash on its way out.
    if result["status"] != "PASSED" and len(tally.failures) == known_failures:
        tally.failures.append(f"{label} ({result['status']})")


def run_bazel_tests(arguments: list[str], tally: Tally) -> None:
    with tempfile.TemporaryDirectory() as directory:
        events = Path(directory, "events.json")
        events.touch()
        flags = ["--keep_going", f"--build_event_json_file={events}"]
        code = subprocess.call([ROOT / "dev", "bazel", "test", *flags, *arguments], cwd=ROOT)
        for event in map(json.loads, events.read_text().splitlines()):
            if event.get("aborted", {}).get("reason") == "SKIPPED":
                continue  # A target of another configuration, such as a fuzzer.
            if "testResult" in event:
                count_cases(event["id"]["testResult"]["label"], event["testResult"], tally)
            elif "targetCompleted" in event["id"] and not event.get("completed", {}).get("success"):
                tally.failures.append(f"{event['id']['targetCompleted']['label']} (not built)")
    if code and not tally.failures:
        tally.failures.append(f"bazel test (exit code {code})")


def run_python_tests(arguments: list[str], tally: Tally) -> None:
    known_failures = len(tally.failures)
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.xml")
        flags = ["--quiet", "--numprocesses=2", "--dist=loadfile", f"--junitxml={report}"]
        code = subprocess.call([ROOT / "dev", "pytest", *flags, *arguments], cwd=ROOT)
        if report.exists():
            count_report("pytest", str(report), tally)
    if code and len(tally.failures) == known_failures:
        tally.failures.append(f"pytest (exit code {code})")


def run_everything(tally: Tally) -> None:
    run_bazel_tests(["//..."], tally)
    # Some Python tests use the installed tree and the packages.
    if subprocess.call([ROOT / "dev", "package"], cwd=ROOT):
        tally.failures.append("./dev package")
    run_python_tests([], tally)
    lint([], tally)


def run_sanitized(sanitizer: str, tally: Tally) -> None:
    """A report from any process fails the run, even if its test passed."""
    reports = ROOT / f"dist/{sanitizer}-reports.txt"
    reports.parent.mkdir(exist_ok=True)
    with_forks = f"{reports.name}*"
    for old in reports.parent.glob(with_forks):
        old.unlink()
    reports.touch()
    # Python isn't sanitized, so it loads the ordinary extension.
    if subprocess.call([ROOT / "dev", "bazel", "build", "//client/python/native"], cwd=ROOT):
        tally.failures.append("//client/python/native (not built)")
    os.environ["WEFT_SANITIZER_REPORTS"] = str(reports)
    os.environ["WEFT_SANITIZER"] = sanitizer
    run_bazel_tests([f"--config={sanitizer}", "--", "//...", "-//bench/..."], tally)
    run_python_tests([], tally)
    # It also warns that it doesn't know the stacks of a block's threads on the CPU.
    for written in reports.parent.glob(with_forks):
        if re.search(rb"SUMMARY: |CHECK failed", written.read_bytes()):
            tally.failures.append(f"the sanitizer wrote {written}")


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="./dev test", epilog="For a part, use ./dev bazel test, ./dev pytest or ./dev lint."
    )
    choice = parser.add_mutually_exclusive_group()
    for name, meaning in (("asan", "AddressSanitizer and UBSan"), ("tsan", "ThreadSanitizer")):
        choice.add_argument(
            f"--{name}", dest="sanitizer", action="store_const", const=name, help=meaning
        )
    tally = Tally()
    if sanitizer := parser.parse_args().sanitizer:
        run_sanitized(sanitizer, tally)
    else:
        run_everything(tally)
    return tally.report()


if __name__ == "__main__":
    sys.exit(main())
