"""Stands in for a worker's kubelet: it serves the certificate that it found at its start, and is always healthy."""

import ssl
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread


class Healthy(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/var/lib/kubelet/pki/kubelet.crt", "/var/lib/kubelet/pki/kubelet.key")
secure = HTTPServer(("", 10250), Healthy)
secure.socket = context.wrap_socket(secure.socket, server_side=True)
Thread(target=secure.serve_forever).start()
HTTPServer(("127.0.0.1", 10248), Healthy).serve_forever()
