#!/usr/bin/env bash
# Installs Posology from `git` or from its `packages`, away from the checkout and with empty caches. It then runs the
# main job, and fetches the dashboard. It takes about 7 minutes on two cores.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT
export CARGO_HOME=$away/cargo HF_HOME=$away/models POSOLOGY_HOME=$away/data
unset HF_HUB_OFFLINE

case ${1:-} in
  git)
    cd "$away"
    cargo install --locked --root . --git "file://$checkout" posology
    ;;
  packages)
    cargo package --workspace --locked --no-verify --target-dir "$away"
    cd "$away"
    for package in package/*.crate; do tar --extract --file "$package"; done
    # The unpacked libraries stand in for the registry's, and all else keeps its locked version.
    {
      echo '[patch.crates-io]'
      for library in posology-[a-z]*; do echo "${library%-*} = { path = '$away/$library' }"; done
    } > cargo/config.toml
    cargo update --manifest-path posology-[0-9]*/Cargo.toml --workspace
    cargo install --locked --root . --path posology-[0-9]*
    ;;
  *)
    echo "usage: $0 git|packages" >&2
    exit 2
    ;;
esac

bin/posology generate "Describe a Monday at the office." --steer formality:-1 --compare
read -r url < <(exec bin/posology serve --port 0)
server=$!
trap 'kill $server; rm -rf "$away"' EXIT
for file in $(cd "$checkout/crates/posology-server/dashboard" && find . -name '*.js' -o -name '*.css' -o -name index.html); do
  served=${file#./}
  curl --fail --silent --show-error --noproxy '*' "$url/${served#index.html}" |
    cmp - "$checkout/crates/posology-server/dashboard/$file"
done
echo "The dashboard is served whole."
