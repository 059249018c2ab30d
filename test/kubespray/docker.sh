#!/bin/bash
# Stands in for the docker commands that Kubespray's etcd role runs. The "image" is the unpacked
# etcd release. As under Docker, a container is no child of its caller and is outside the
# caller's unit: it is a transient unit, with mounts of its own.
set -euo pipefail

image=$(echo /opt/releases/etcd-v*/)
action=$1
shift

run() {
  local name properties=()
  while [[ $1 == -* ]]; do
    case $1 in
      --name=*) name=${1#*=} ;;
      --env-file=*) properties+=("--property=EnvironmentFile=${1#*=}") ;;
      -v)
        shift
        mkdir -p "${1%%:*}"
        if [[ $1 == *:ro ]]; then properties+=("--property=BindReadOnlyPaths=${1%:ro}"); fi
        ;;
    esac
    shift
  done
  exec systemd-run --quiet --wait --collect "--unit=container-$name" "--description=$1" "${properties[@]}" \
    "--property=BindReadOnlyPaths=$image:/usr/local/bin" "${@:2}"
}

case $action in
  run) run "$@" ;;
  ps) systemctl show --value --property=Description "container-${1#--filter=name=}" ;;
  stop | rm) systemctl stop "container-${*: -1}" 2>/dev/null || true ;;
  create) ;;
  cp) cp "$image/${1##*/}" "$2" ;;
  *)
    echo "the stand-in docker has no $action" >&2
    exit 1
    ;;
esac
