#!/bin/bash
# Stands in for systemd where a test or the demo runs etcd without root.
#
#   member.sh start|stop|kill|restart|pid DIR   DIR has bin/etcd and $ETCD_SERVICE.env (default: etcd.env)
#   member.sh guard DIR                         kill every member in DIR/* once stdin closes
set -euo pipefail

action=$1 dir=$2
service=$dir/${ETCD_SERVICE:-etcd}

# A recorded PID may since have gone to another process.
pid() {
  local pid program
  if { read -r pid <"$service.pid" && read -rd '' program <"/proc/$pid/cmdline"; } 2>/dev/null; then
    if [[ $program == "$dir/bin/etcd" ]]; then echo "$pid"; fi
  fi
}

running() { grep -qs '^State:[[:space:]]*[^Z[:space:]]' "/proc/$1/status"; }

stop() {
  local pid deadline=$((SECONDS + 90))
  pid=$(pid)
  [[ $pid ]] || return 0
  kill "-$1" "$pid" 2>/dev/null || true
  while running "$pid"; do
    ((SECONDS < deadline)) || kill -KILL "$pid"
    sleep 0.02
  done
}

start() {
  local settings
  [[ ! $(pid) ]] || return 0
  mapfile -t settings < <(grep '^[A-Z][A-Z0-9_]*=' "$service.env")
  setsid env -i "${settings[@]}" "$dir/bin/etcd" </dev/null >>"$service.log" 2>&1 &
  echo $! >"$service.pid"
  while running $! && [[ ! $(pid) ]]; do sleep 0.01; done
}

# Members are detached, so without this they would outlive a test that is killed.
guard() {
  local top=$dir file
  cat >/dev/null
  shopt -s nullglob
  for file in "$top"/*/*.pid; do
    dir=${file%/*} service=${file%.pid}
    stop KILL
  done
}

case $action in
  start | pid | guard) "$action" ;;
  stop) stop TERM ;;
  kill) stop KILL ;;
  restart)
    stop TERM
    start
    ;;
  *)
    echo "member.sh: no action named $action" >&2
    exit 2
    ;;
esac
