#!/usr/bin/env bash
# Runs the shards of one host of a group that spans several. The archive has it as bin/nybble-host.
set -uo pipefail

# A shard that dies sooner would do so again. Ending lets whatever runs this script back off.
healthy_seconds=${NYBBLE_HOST_HEALTHY_SECONDS:-60}

usage() {
  cat <<END
Usage: nybble-host INDEX COUNT [FLAGS]

Runs nybble-shard with FLAGS for the COUNT ranks from INDEX x COUNT on. A shard that dies is started
again, and the others keep their weights. If it had run for under $healthy_seconds seconds
(NYBBLE_HOST_HEALTHY_SECONDS), all are stopped and the exit code is 1.
END
}

if [[ ${1:-} == @(-h|--help) ]]; then usage && exit; fi
if [[ ! ${1:-},${2:-},$healthy_seconds =~ ^(0|[1-9][0-9]{0,2}),[1-9][0-9]{0,2},(0|[1-9][0-9]{0,5})$ ]]; then
  usage >&2
  exit 1
fi
first=$(($1 * $2)) count=$2 flags=("${@:3}")
program=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/nybble-shard
rank_of=() started_at=() # By process id.
stopping='' status=0

start() {
  "$program" "${flags[@]}" "--rank=$1" &
  rank_of[$!]=$1 started_at[$!]=$SECONDS
}

stop() {
  stopping=1
  kill -TERM "${!rank_of[@]}" 2>/dev/null
}

# ended PID
ended() {
  local rank=${rank_of[$1]} code
  wait "$1"
  code=$?
  unset "rank_of[$1]"
  if [[ -n $stopping ]]; then
    ((code == 0)) || status=1
  elif ((SECONDS - started_at[$1] >= healthy_seconds)); then
    echo "nybble-host: shard $rank ended with code $code; starting it again" >&2
    start "$rank"
    if [[ -n $stopping ]]; then stop; fi # The signal came just before it started.
  else
    echo "nybble-host: error: shard $rank ended with code $code soon after its start" >&2
    status=1
    stop
  fi
}

trap stop TERM INT HUP
for ((rank = first; rank < first + count; rank++)); do start "$rank"; done
if [[ -n $stopping ]]; then stop; fi
# `wait -n` can miss a process that ended before the call, so this looks at each.
while ((${#rank_of[@]})); do
  sleep 0.5 &
  wait $!
  for pid in "${!rank_of[@]}"; do
    kill -0 "$pid" 2>/dev/null || ended "$pid"
  done
done
exit "$status"
