"""Redis with TLS, and Redis Sentinel, on loopback."""

import socket
import subprocess

from scripts.servers import Redis


def create_certificate(directory):
    """Return the paths of a self-signed certificate for 127.0.0.1 and of its key."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    return certificate, key


class ConfiguredRedis(Redis):
    """`lines` go into redis.conf. With `tls`, a certificate and its key, the server accepts only TLS."""

    def __init__(self, *lines, tls=None, is_sentinel=False):
        super().__init__()
        self._options = ["--sentinel"] if is_sentinel else ["--save", ""]
        lines = [*lines, "bind 127.0.0.1", f"port {0 if tls else self.port}"]
        if tls:
            certificate, key = tls
            lines += [f"tls-port {self.port}", f"tls-cert-file {certificate}", f"tls-key-file {key}"]
            lines += [f"tls-ca-cert-file {certificate}", "tls-auth-clients no", "tls-replication yes"]
        (self.directory / "redis.conf").write_text("\n".join(lines))

    def start(self):
        command = ["redis-server", "redis.conf", *self._options]
        self._launch_process(command, lambda: socket.create_connection(("127.0.0.1", self.port)).close())
