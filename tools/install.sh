# shellcheck shell=bash
# Makes conda environments for ./dev.

# Usage: install_with_rattler PREFIX FILE
install_with_rattler() {
  local venv status=0
  venv=$(mktemp -d)
  python3 -m venv "$venv" &&
    "$venv/bin/pip" install --quiet --disable-pip-version-check 'py-rattler>=0.15,<1' 'pyyaml==6.*' &&
    "$venv/bin/python" "$(dirname "${BASH_SOURCE[0]}")/rattler_install.py" "$1" "$2" || status=$?
  rm -rf "$venv"
  if ((status)); then
    echo "dev: install micromamba, mamba or conda, and run this again: py-rattler couldn't stand in" >&2
  fi
  return "$status"
}

# Usage: install_environment create|update PREFIX FILE
install_environment() {
  local client
  for client in micromamba mamba conda; do
    if command -v "$client" >/dev/null; then
      CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$client" env "$1" --quiet --prefix "$2" --file "$3"
      return
    fi
  done
  install_with_rattler "$2" "$3"
}

# Usage: ensure_environment PREFIX FILE
# The copy of FILE in PREFIX is written last, so an interrupted installation starts again.
ensure_environment() {
  local prefix=$1 file=$2 installed=$1/installed.yml
  if cmp -s "$file" "$installed"; then return; fi
  mkdir -p "$(dirname "$prefix")"
  (
    flock 9
    if cmp -s "$file" "$installed"; then exit; fi
    echo "dev: installing $(basename "$file") in $prefix"
    if [[ -e $installed ]]; then
      rm "$installed"
      install_environment update "$prefix" "$file"
    else
      rm -rf "$prefix"
      install_environment create "$prefix" "$file"
    fi
    cp "$file" "$installed"
  ) 9>"$prefix.lock" >&2
}
