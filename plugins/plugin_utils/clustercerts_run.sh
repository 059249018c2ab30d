#!/bin/sh
# shellcheck disable=SC2015 # miss is meant to run when any step before it fails
# Runs the binary on a host, with the task's arguments on standard input.
#
#   cached DIR MACHINE=SUM...   run the copy in DIR, or print "clustercerts-miss MACHINE keep|once"
#   keep DIR SUM SIZE           read the binary from standard input first, and leave it in DIR
#   once DIR SUM SIZE           the same, but leave nothing
#
# The plugin joins these lines into one, so each must be a whole command.

mode=$1 dir=$2
shift 2

# openssl uses the processor's SHA instructions, which makes it several times as fast.
intact() { case $(openssl dgst -sha256 -r "$1" 2>/dev/null || sha256sum "$1") in *"$sum "*) ;; *) return 1 ;; esac; }

# Only root and the running user may be able to change what is run. Enters the directory, so a link cannot move.
private() { cd -P "$1" 2>/dev/null || return; at=$PWD; shift; while [ -n "$at" ]; do set -- "$@" "$at"; at=${at%/*}; done; guarded / "$@"; }
guarded() { found=$(find "$@" -maxdepth 0 \( ! -user 0 ! -user "$(id -u)" -o -perm /022 ! -perm -1000 \) 2>&1) && [ -z "$found" ]; }

# Reading the rest keeps the sender from a broken pipe.
miss() { cat >/dev/null; echo "clustercerts-miss $*"; exit 0; }

# The test for -x fails on a noexec mount.
scratch() { file=$(mktemp "$1/.clustercerts.XXXXXX" 2>/dev/null) || return; chmod 700 "$file"; [ -x "$file" ] || { rm -f "$file"; return 1; }; }

lookup() { sum=none; for pair; do case $pair in "$machine="*) sum=${pair#*=} ;; esac; done; }
keepable() { while [ ! -d "$dir" ]; do dir=$(dirname "$dir"); done; private "$dir" && [ -w . ]; }
cached() { machine=$(uname -m); lookup "$@"; name=clustercerts-$sum; [ -x "$dir/$name" ] && private "$dir" "$name" && intact "$name" && exec "./$name" -; keepable && miss "$machine" keep; miss "$machine" once; }

# It appends, because ext4 writes a file that was truncated to the disk as soon as it is closed.
receive() { trap 'rm -f "$file"' EXIT; trap 'exit 1' HUP INT TERM PIPE; head -c "$size" >>"$file" && intact "$file"; }
tidy() { find . -maxdepth 1 \( -name 'clustercerts-*' ! -name "clustercerts-$sum" -o -name '.clustercerts.*' -mmin +10 \) -exec rm -f {} +; }
keep() { (umask 022; mkdir -p "$(dirname "$dir")"; umask 077; mkdir -p "$dir") && private "$dir" && scratch . && receive && mv -f "$file" "clustercerts-$sum" || miss; tidy; exec "./clustercerts-$sum" -; }
once() { { scratch "${TMPDIR:-/tmp}" || scratch /var/tmp || scratch /run || scratch /dev/shm || scratch "$HOME"; } && receive || miss; "$file" -; }

sum=$1 size=$2
"$mode" "$@"
