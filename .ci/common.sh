# Sourced by the checks beside it. They start in the repository's root, with a temporary folder in $work.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() { echo "FAIL: $*" >&2; exit 1; }

# cached NAME COMMAND... prints a lasting folder, which COMMAND fills on first use.
cached() {
  local dir=${XDG_CACHE_HOME:-$HOME/.cache}/ortlane-ci/$1 partial
  shift
  if [ ! -d "$dir" ]; then
    mkdir -p "$(dirname "$dir")"
    partial=$(mktemp -d "$dir.XXXXXX")
    (cd "$partial" && "$@") >&2 || { rm -rf "$partial"; fail "could not fetch $(basename "$dir")"; }
    mv "$partial" "$dir"
  fi
  echo "$dir"
}

# unpack_wheel PIP_ARGUMENT... unpacks one Python package here, and runs none of its code.
unpack_wheel() {
  python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary=:all: "$@" &&
    python3 -m zipfile -e ./*.whl . && rm ./*.whl
}

# apt_get is apt-get as root, with fresh lists.
apt_get() {
  local root=
  [ "$(id -u)" -eq 0 ] || root=sudo
  (
    flock 9 # Two checks may want it at once.
    $root apt-get update -qq && $root env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
  ) 9< "$(command -v apt-get)"
}
