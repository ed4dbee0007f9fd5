#!/usr/bin/env bash
# The GPU kit's `run`.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"

usage() {
  cat <<'EOF'
usage: run [TEST]... [--gtest_FLAG]...   the named GPU tests, or all
       run list                          the tests' names
       run bench [ARGS]                  the stencil benchmark
       run exec CMD...                   a command in the kit's root, with weft on PATH
EOF
}

export WEFT_PROGRAM_DIR=$PWD/programs
export WEFT_TEST_CUDA=1
export PATH=$PWD/dist/weft/bin:$PATH

case ${1:-} in
  help | -h | --help) usage && exit ;;
  list) exec cat tests.txt ;;
  bench) exec bench/stencil "${@:2}" ;;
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
((failed == 0))
