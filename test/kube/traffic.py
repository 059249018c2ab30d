"""Continuous API writes, and a watch on every API server, member and certificate, during a `with` block."""

import ctypes
import http.client
import json
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic, time_ns
from typing import Any, Self

from cryptography import x509

from kube import story
from lab import Host, Lab
from lab.kubernetes import CERT_DIR, CONFIG_DIR

PORTS = {"API server": (6443, "ca.crt"), "member": (2380, "etcd/ca.crt")}
LOGINS = ("admin.conf", "controller-manager.conf", "scheduler.conf")


def seconds_left(host: Host) -> list[float]:
    """For each leaf of a control plane."""
    files = host.path(CERT_DIR).rglob("*.crt")
    pems = [path.read_text() for path in files if "ca" not in path.stem.split("-")]
    pems += [story.embedded(host, f"{CONFIG_DIR}/{name}") for name in LOGINS]
    ends = [x509.load_pem_x509_certificate(pem.encode()).not_valid_after_utc for pem in pems]
    return [(end - datetime.now(UTC)).total_seconds() for end in ends]


class Traffic:
    """Each write makes a new connection with a control plane's admin.conf as it is then.

    One that fails, or has no answer within a second, is tried once on each of the others before the next pause.
    """

    def __init__(self, lab: Lab, control_planes: Iterable[Host] = (), resource: str = "configmaps") -> None:
        self._resource = resource
        self._hosts = list(control_planes) or lab.hosts
        self.acknowledged: list[str] = []
        self.longest_gap = 0.0
        self.least_left = float("inf")
        self.most_down: Counter[str] = Counter()
        self.faults: list[str] = []
        self._lab, self._ended = lab, threading.Event()
        self._attempts, self._last_write = 0, monotonic()
        self._threads = [threading.Thread(target=self._repeat, args=[step]) for step in (self._write, self._watch)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        for thread in self._threads:
            thread.join()

    def lost(self, listed: str) -> list[str]:
        """The acknowledged writes that are not in a listing of the resource."""
        return sorted(set(self.acknowledged) - {name.rpartition("/")[2] for name in listed.split()})

    def _repeat(self, step: Callable[[], None]) -> None:
        try:
            with Path("/run/netns", self._lab.namespace).open() as network:
                if ctypes.CDLL(None).setns(network.fileno(), 0):  # this thread only
                    raise OSError("cannot join the lab's network")
            while not self._ended.wait(0.5):
                step()
        except Exception as error:
            self.faults.append(repr(error))

    def _write(self) -> None:
        for _ in self._hosts:
            if self._try_next_server():
                return

    def _try_next_server(self) -> bool:
        self._attempts += 1
        host, name = self._hosts[self._attempts % len(self._hosts)], f"write-{time_ns()}"
        connection = self._connect(host, timeout=1)
        with suppress(OSError, http.client.HTTPException):
            body = json.dumps({"metadata": {"name": name}})
            path = f"/api/v1/namespaces/default/{self._resource}"
            connection.request("POST", path, body, {"Content-Type": "application/json"})
            status = connection.getresponse().status
            if status == http.HTTPStatus.CREATED:
                self.acknowledged.append(name)
                self.longest_gap, self._last_write = max(self.longest_gap, monotonic() - self._last_write), monotonic()
            elif status == http.HTTPStatus.UNAUTHORIZED:
                self.faults.append(f"{host} rejected its admin.conf")
        connection.close()
        return self.acknowledged[-1:] == [name]

    def _connect(self, host: Host, timeout: float) -> http.client.HTTPSConnection:
        login = self._lab.dir / f"login-{threading.get_ident()}.pem"
        config = host.path(f"{CONFIG_DIR}/admin.conf").read_text()
        login.write_text(story.field_of(config, "client-certificate") + story.field_of(config, "client-key"))
        context = trusting(story.field_of(config, "certificate-authority"))
        context.load_cert_chain(login)
        return http.client.HTTPSConnection(host.ip, 6443, context=context, timeout=timeout)

    def _watch(self) -> None:
        self.least_left = min(self.least_left, *(min(seconds_left(host)) for host in self._hosts))
        for name, (port, ca) in PORTS.items():
            files = [(host, host.path(f"{CERT_DIR}/{ca}")) for host in self._hosts]
            down = sum(self._is_down(host, port, file.read_text()) for host, file in files if file.exists())
            self.most_down[name] = max(self.most_down[name], down)

    def _is_down(self, host: Host, port: int, cas: str) -> bool:
        """A slow answer is the machine's load."""
        try:
            with socket.create_connection((host.ip, port), timeout=2) as raw:
                trusting(cas).wrap_socket(raw, server_hostname=host.ip).close()
        except ssl.SSLCertVerificationError as error:
            self.faults.append(f"{host}:{port}: {error}")
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
        return False


class TrafficAndServices(Traffic):
    """It also looks at every service's endpoints."""

    def __init__(self, lab: Lab, control_planes: Iterable[Host], resource: str) -> None:
        super().__init__(lab, control_planes, resource)
        self.looks = 0
        self.unserved: Counter[str] = Counter()
        self._threads.append(threading.Thread(target=self._repeat, args=[self._look]))

    def _look(self) -> None:
        for host in self._hosts:
            with suppress(OSError, http.client.HTTPException), closing(self._connect(host, timeout=5)) as connection:
                connection.request("GET", "/apis/discovery.k8s.io/v1/endpointslices")
                if (answer := connection.getresponse()).status == http.HTTPStatus.OK:
                    self._count(json.load(answer)["items"])
                    return

    def _count(self, slices: list[dict[str, Any]]) -> None:
        ready: Counter[str] = Counter()
        for part in slices:
            service = part["metadata"]["labels"]["kubernetes.io/service-name"]
            ready[service] += sum(endpoint["conditions"]["ready"] for endpoint in part["endpoints"] or [])
        self.unserved.update(service for service, count in ready.items() if not count)
        self.looks += 1


def trusting(cas: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as Go does, for a CA that is an intermediate
    context.load_verify_locations(cadata=cas)
    return context
