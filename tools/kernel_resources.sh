#!/usr/bin/env bash
# Collects what ptxas says of each kernel.
#   kernel_resources.sh compile COMMAND...      runs nvcc, and keeps its report beside the object
#   kernel_resources.sh report TABLE OBJECT...  writes one table of those reports
set -euo pipefail

compile() {
  local argument object previous status=0
  for argument; do
    if [[ ${previous:-} == -o ]]; then object=$argument; fi
    previous=$argument
  done
  "$@" 2>"$object.resources" || status=$?
  grep -Ev '^ptxas info|bytes stack frame' "$object.resources" >&2 || true
  return "$status"
}

report() {
  local table=$1 objects=("${@:2}")
  cat "${objects[@]/%/.resources}" | c++filt --no-params |
    sed -E 's/nybble::cuda::|\(anonymous namespace\)::|void //g; s/\(Coding\)/coding /' | awk -F"'" '
      BEGIN { format = "%-28s %-7s %9s %13s\n"; printf format, "kernel", "target", "registers", "spilled bytes" }
      /Compiling entry function/ { kernel = $2; target = $4 }
      /spill stores/ { split($0, word, " "); spilled = word[5] }
      /Used [0-9]+ registers/ { split($0, word, " "); printf format, kernel, target, word[5], spilled }' >"$table"
  awk -v table="$table" 'NR > 1 { spilling += $NF > 0 }
    END { printf "%d kernels over all targets, of which %d spill; see %s\n", NR - 1, spilling, table }' "$table"
}

"$@"
