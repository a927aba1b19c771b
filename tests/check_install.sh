#!/usr/bin/env bash
# Installs from a built wheel and from a git URL into a new environment, and runs both outside the checkout.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export VRQA_CACHE=$scratch/cache

git clone --quiet "$repository" clone
"$repository/.venv/bin/python" -m build --outdir dist clone >/dev/null
rm -rf clone
"$repository/.venv/bin/python" -m venv env

for source in dist/*.whl "git+file://$repository"; do
  env/bin/pip install --quiet "$source"
  env/bin/vrqa benchmark cl --methods=asal,ridge --seeds=1 --encoder.names=filters | tail -n 12
  env/bin/vrqa score cache/demo/*/set/City/city0_00.mp4
  env/bin/pip uninstall --quiet --yes vrqa
  rm -rf results
done
echo "Both installs work."
