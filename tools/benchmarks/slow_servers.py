"""Servers on loopback that add a delay to each request: a web server, and a relay in front of MinIO."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

DELAY = 0.03
OBJECTS = 1_000_000
KEYS = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark", "AWS_REGION": "us-east-1"}
KEYS |= {"AWS_ALLOW_HTTP": "true", "AWS_EC2_METADATA_DISABLED": "true"}


def _serve_files(client, folder):
    requests = client.makefile("rb")
    while line := requests.readline():
        method, path, _ = line.decode().split()
        headers = dict(line.decode().lower().rstrip().split(": ", 1) for line in iter(requests.readline, b"\r\n"))
        time.sleep(DELAY)
        if not os.path.isfile(folder + path):
            client.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            continue
        with open(folder + path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            start, stop, first = 0, status.st_size, "200 OK"
            if "range" in headers:
                start, last = map(int, headers["range"].removeprefix("bytes=").split("-"))
                stop = min(last + 1, stop)
                first = f"206 Partial Content\r\nContent-Range: bytes {start}-{stop - 1}/{status.st_size}"
            head = f'HTTP/1.1 {first}\r\nETag: "{status.st_mtime_ns}"\r\nContent-Length: {stop - start}\r\n\r\n'
            client.sendall(head.encode(), socket.MSG_MORE if method == "GET" else 0)
            while method == "GET" and start < stop:
                start += os.sendfile(client.fileno(), file.fileno(), start, stop - start)


def _serve_bucket(client, photo):
    """A bucket of a million objects that are all one photo. It is not slow, and serves only to measure memory."""
    requests, picture = client.makefile("rb"), Path(photo).read_bytes()
    while line := requests.readline():
        method, path, _ = line.decode().split()
        list(iter(requests.readline, b"\r\n"))
        body = picture
        if "list-type" in path:
            start = int(found[1]) if (found := re.search(r"continuation-token=(\d+)", path)) else 0
            about = f"<LastModified>2020-01-01T00:00:00Z</LastModified><Size>{len(picture)}</Size>"
            rows = (f"<Key>images/{n:012d}.jpg</Key><ETag>{n:032x}</ETag>{about}" for n in range(start, start + 1000))
            rest = f"<NextContinuationToken>{start + 1000}</NextContinuationToken>" if start + 1000 < OBJECTS else ""
            contents = "".join(f"<Contents>{row}</Contents>" for row in rows)
            body = f"<ListBucketResult>{contents}{rest}</ListBucketResult>".encode()
        head = (
            f"HTTP/1.1 200 OK\r\nETag: 1\r\nLast-Modified: Wed, 01 Jan 2020 00:00:00 GMT\r\nContent-Length: {len(body)}"
        )
        client.sendall(f"{head}\r\n\r\n".encode() + body * (method == "GET"))


def _pass_replies(server, client):
    """Within the kernel, so that the relay takes little of the cores that it shares."""
    reading, writing = os.pipe()
    with suppress(OSError):
        while count := os.splice(server.fileno(), writing, 1 << 20):
            while count:
                count -= os.splice(reading, client.fileno(), count)
    os.close(reading)
    os.close(writing)


def _relay(client, port):
    with socket.create_connection(("127.0.0.1", int(port))) as server:
        threading.Thread(target=_pass_replies, args=(server, client), daemon=True).start()
        while request := client.recv(1 << 16):
            time.sleep(DELAY)
            server.sendall(request)
        server.shutdown(socket.SHUT_RDWR)


def _handle(serve, client, target):
    with client, suppress(OSError, ValueError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serve(client, target)


@contextmanager
def _running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def slow(kind, target):
    """The URL of a slow server: of the "files" in a folder, a "relay" to a port, or a "bucket" of a photo."""
    with _running([sys.executable, __file__, kind, str(target)]) as process:
        yield f"http://127.0.0.1:{process.stdout.readline().strip()}"


@contextmanager
def minio(folder):
    """The port of MinIO's server, which has the bucket `data`."""
    Path(folder, "data").mkdir(parents=True, exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder)}
    settings |= {"MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"], "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"]}
    command = ["minio", "server", str(folder), "--address", f"127.0.0.1:{port}", "--quiet"]
    with _running(command, env=os.environ | settings, stderr=subprocess.DEVNULL):
        time.sleep(3)
        yield port


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    print(listener.getsockname()[1], flush=True)
    serve = {"files": _serve_files, "relay": _relay, "bucket": _serve_bucket}[sys.argv[1]]
    while True:
        threading.Thread(target=_handle, args=(serve, listener.accept()[0], sys.argv[2]), daemon=True).start()
