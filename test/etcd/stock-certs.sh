#!/bin/bash
# Makes certificates of the shape that Kubespray makes, with openssl.
#
#   stock-certs.sh DIR SANS [KIND-HOST...]   such as: ssl DNS:e1,IP:127.0.0.1 member-e1 node-cp
#
# The CA in DIR signs; it is created if there is none. DAYS sets the lifetime.
set -euo pipefail

mkdir -p "$1"
cd "$1"
sans=$2 days=${DAYS:-36500}

# These settings replace the machine's openssl.cnf, so that the result is the same everywhere.
config() {
  cat <<END
[req]
distinguished_name = empty
[empty]
[ca]
basicConstraints = critical,CA:TRUE
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid:always
[leaf]
basicConstraints = CA:FALSE
extendedKeyUsage = clientAuth,serverAuth
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
subjectAltName = $sans
END
}

if [[ ! -e ca.pem ]]; then
  openssl genrsa -out ca-key.pem 2048
  openssl req -config <(config) -extensions ca -x509 -new -key ca-key.pem -subj /CN=etcd-ca -days "$days" -out ca.pem
fi

for name in "${@:3}"; do
  openssl genrsa -out "$name-key.pem" 2048
  openssl req -config <(config) -new -key "$name-key.pem" -subj "/CN=etcd-${name%%.*}" |
    openssl x509 -req -extfile <(config) -extensions leaf -CA ca.pem -CAkey ca-key.pem \
      -set_serial "0x$(openssl rand -hex 19)" -days "$days" -out "$name.pem"
done
