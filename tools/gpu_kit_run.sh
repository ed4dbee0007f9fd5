#!/usr/bin/env bash
# The GPU kit's `run`.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"

usage() {
  cat <<'EOF'
usage: run [TEST]... [--gtest_FLAG]...   the named GPU tests, or all
       run sanitize [TEST]... [FLAG]...  the same, with each worker under compute-sanitizer
       run list                          the tests' names
       run pytest [ARGS]                 the Python tests; python3 needs pytest and grpcio
       run bench [NAMES]                 the benchmarks; python3 needs CuPy and PyTorch too
       run soak [FLAG]...                the soak, or with --races N the races; see docs/contributors/soak.md
       run exec CMD...                   a command in the kit's root, with weft on PATH
EOF
}

export WEFT_PROGRAM_DIR=$PWD/programs
export WEFT_TEST_CUDA=1
export PYTHONPATH=$PWD/client/python:$PWD/dist/weft/lib/python
export PATH=$PWD/dist/weft/bin:$PATH

# Only a worker runs kernels. In a session of its own, the sanitizer outlives the daemon long enough
# to write its summary.
use_sanitizer() {
  reports=$(mktemp -d)
  mkdir "$reports/programs"
  ln -s "$PWD"/programs/* "$reports/programs/"
  rm "$reports/programs/weft-worker"
  # The worker checks each driver call itself, and counts a kernel's parameters by asking for one
  # too many.
  local sanitizer="compute-sanitizer --report-api-errors no"
  # The sanitizer needs files and sockets that the sandbox would deny, so the worker stays outside.
  printf '#!/bin/bash\nexec env -u WEFT_CONFINE setsid --fork --wait %s --log-file %q %q "$@"\n' \
    "$sanitizer" "$reports/%p.log" "$PWD/programs/weft-worker" >"$reports/programs/weft-worker"
  chmod +x "$reports/programs/weft-worker"
  export WEFT_PROGRAM_DIR=$reports/programs
}

# Fails unless some worker was checked, and none had an error.
summarise_reports() {
  while pgrep -f -- "--log-file $reports/" >/dev/null; do sleep 1; done
  echo "compute-sanitizer's reports are in $reports:"
  grep -h 'ERROR SUMMARY' "$reports"/*.log | sort | uniq -c
  ! grep -q 'ERROR SUMMARY: [1-9]' "$reports"/*.log
}

reports=
case ${1:-} in
  sanitize) use_sanitizer && shift ;;
  help | -h | --help) usage && exit ;;
  list) exec cat tests.txt ;;
  pytest) exec python3 -m pytest "${@:2}" ;;
  bench) exec python3 bench/run.py "${@:2}" ;;
  soak) exec tests/soak/soak --devices cuda:0,cuda:0 --json soak.json "${@:2}" ;;
  exec) exec "${@:2}" ;;
esac

mapfile -t all <tests.txt
chosen=()
flags=()
for argument in "$@"; do
  if [[ $argument == -* ]]; then
    flags+=("$argument")
    continue
  fi
  before=${#chosen[@]}
  for test in "${all[@]}"; do
    if [[ /$test == */"$argument" ]]; then chosen+=("$test"); fi
  done
  if ((${#chosen[@]} == before)); then
    echo "run: no test is named \"$argument\"; see \`run list\`" >&2
    exit 2
  fi
done
if ((${#chosen[@]} == 0)); then chosen=("${all[@]}"); fi

failed=0
summary=()
for test in "${chosen[@]}"; do
  echo "== $test"
  started=$SECONDS
  verdict=passed
  "./$test" --gtest_brief=1 "${flags[@]}" || verdict="FAILED with exit code $?"
  if [[ $verdict != passed ]]; then failed=$((failed + 1)); fi
  summary+=("$test: $verdict, $((SECONDS - started)) s")
done
printf '%s\n' "${summary[@]}"
echo "$((${#chosen[@]} - failed)) test programs passed, $failed failed"
if [[ $reports ]]; then summarise_reports; fi
((failed == 0))
