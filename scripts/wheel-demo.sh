#!/usr/bin/env bash
# Build the wheel, install it from wheels alone on Python 3.15, and run its demo outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$checkout/.venv/bin/python" -m build --outdir "$work" "$checkout" >/dev/null
cd "$work"
python3.15 -m venv env
env/bin/pip install --quiet --no-compile --only-binary :all: ./*.whl
env/bin/ethio demo "$@"
