#!/bin/sh
# shellcheck disable=SC2015 # miss is meant to run when any step before it fails
# Runs the binary on a host, with the task's arguments on standard input.
#
#   cached DIR SUM:CRC...       run the copy in DIR, or print "clustercerts-miss MACHINE keep|once"
#   guessed DIR SUM:CRC...      the same, but on Flatcar, where DIR is wrong, print "clustercerts-miss flatcar"
#   keep DIR SUM CRC SIZE       read the binary from standard input first, and leave it in DIR
#   once DIR SUM CRC SIZE       the same, but leave nothing
#
# Some login shells cannot take a command of several lines, so the plugin joins these. It drops whole-line comments,
# and puts a semicolon after each line that does not end in {, (, do, then, else, in or ;;.

cached() {
  run_copy "$@"
  ask_for_one
}

guessed() {
  run_copy "$@"
  if grep -Eqs '^ID="?flatcar"?$' /etc/os-release; then
    miss flatcar
  fi
  ask_for_one
}

ask_for_one() {
  machine=$(uname -m)
  if can_keep; then
    miss "$machine" keep
  fi
  miss "$machine" once
}

# A copy that is there was sent for this host, so nothing has to be asked about it.
run_copy() {
  for pair in "$@"; do
    name=clustercerts-${pair%:*} crc=${pair#*:}
    if [ -x "$dir/$name" ] && enter_private "$dir" "$name" && is_undamaged "$name"; then
      exec "./$name" -
    fi
  done
}

keep() {
  name=clustercerts-$1 crc=$2 size=$3
  widen_input
  make_dir && enter_private "$dir" && make_file_in . && receive || miss
  mv -f "$file" "$name" || miss
  remove_other_versions
  exec "./$name" -
}

once() {
  crc=$2 size=$3
  widen_input
  for place in "${TMPDIR:-/tmp}" /var/tmp /run /dev/shm "$HOME"; do
    if has_room "$place" && make_file_in "$place"; then
      receive || miss
      "$file" -
      exit
    fi
  done
  miss
}

# sshd takes data faster than a pipe of 64 KB passes it on, and copies its whole backlog each time that grows.
# perl starts before there is one; python3 is late. 1031 is F_SETPIPE_SZ. Where this fails, the upload is only slower.
widen_input() {
  (perl -e "fcntl STDIN, 1031, 1 << 20" || python3 -ISc "import fcntl; fcntl.fcntl(0, 1031, 1 << 20)") >/dev/null 2>&1
}

# Reading the rest keeps the sender from a broken pipe.
miss() {
  cat >/dev/null
  echo "clustercerts-miss $*"
  exit 0
}

# Nobody else can have written the file, and the sum came the same way as it did, so this only has to find damage.
is_undamaged() {
  case $(cksum <"$1") in
    "$crc "*) return 0 ;;
  esac
  return 1
}

# enter_private DIR [FILE]: only root and the running user may be able to change the file, the directory or any above.
# Once the directory is entered, a link to it cannot be moved.
enter_private() {
  cd -P "$1" 2>/dev/null || return
  shift
  above=$PWD
  while [ -n "$above" ]; do
    set -- "$@" "$above"
    above=${above%/*}
  done
  only_writable_by 0 / "$@" || only_writable_by "$(id -u)" / "$@"
}

# only_writable_by USER PATH...: or by root. In a sticky directory, others cannot replace what is not theirs.
only_writable_by() {
  user=$1
  shift
  open=$(find "$@" -maxdepth 0 \( ! -user 0 ! -user "$user" -o -perm /022 ! -perm -1000 \) 2>&1) && [ -z "$open" ]
}

can_keep() {
  while [ ! -d "$dir" ]; do
    dir=$(dirname "$dir")
  done
  enter_private "$dir" && [ -w . ]
}

make_dir() {
  (
    umask 022
    mkdir -p "$(dirname "$dir")"
    umask 077
    mkdir -p "$dir"
  )
}

# The upload can be read only once, so a place must be ruled out before it.
has_room() {
  free=$(stat -f -c "%f * %S" "$1" 2>/dev/null) || return 0
  # shellcheck disable=SC2004 # it holds an expression
  [ "$(($free))" -gt "$size" ]
}

# The test for -x fails on a noexec mount.
make_file_in() {
  file=$(mktemp "$1/.clustercerts.XXXXXX" 2>/dev/null) || return
  chmod 700 "$file"
  if [ ! -x "$file" ]; then
    rm -f "$file"
    return 1
  fi
}

# It appends, because ext4 writes a file that was truncated to the disk as soon as it is closed.
receive() {
  trap 'rm -f "$file"' EXIT
  trap 'exit 1' HUP INT TERM PIPE
  head -c "$size" >>"$file" && is_undamaged "$file"
}

# And what a killed upload left behind.
remove_other_versions() {
  find . -maxdepth 1 \( -name 'clustercerts-*' ! -name "$name" -o -name '.clustercerts.*' -mmin +10 \) -exec rm -f {} +
}

# A login script may have left its last line open.
echo
mode=$1 dir=$2
shift 2
"$mode" "$@"
