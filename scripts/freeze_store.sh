#!/usr/bin/env bash
# Keeps a store as this build writes it, for every later release to open. Run it once for each new format version:
#   scripts/freeze_store.sh 2
set -euo pipefail
cd "$(dirname "$0")/.."
posology="$PWD/target/release/posology" fixtures="$PWD/crates/posology/tests/fixtures"
frozen="$fixtures/frozen/${1:?give the format version}"
desk=$(mktemp -d)
trap 'rm -r "$desk"' EXIT
mkdir "$frozen"
cp -r "$fixtures/desk/." "$desk"
cd "$desk"
export POSOLOGY_HOME=home POSOLOGY_MODEL=toy
grep -Ev '^(voice|vector) (remove|rename)' "$fixtures/writes.txt" | while read -r command; do
  # 3 is a result that is kept, though a condition failed.
  eval "${posology@Q} $command" > /dev/null || [ $? = 3 ]
done
mv home/stores/* store
echo '{"id": 1, "method": "vectors"}' | "$posology" serve --stdio --store store > vectors.json
rm -r store/{lock,training,work}
cp -r store vectors.json glad.safetensors record.jsonl "$frozen"
