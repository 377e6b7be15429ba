"""Servers on loopback: a web server that can be made slow or faulty, and MinIO."""

import os
import re
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

USER, PASSWORD = "testuser", "testpassword"


def keys_for(endpoint):
    keys = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD}
    return keys | {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": length or len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_GET(self):
        server, name = self.server, unquote(self.path[1:])
        with server.lock:
            server.requests.append((self.command, name))
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        time.sleep(server.delay)
        with server.lock:
            server.busy -= 1
        fault, file = server.fault(name), server.folder / name
        if fault == "hang up":
            self.close_connection = True
        elif isinstance(fault, int) or not file.is_file():
            self.reply(fault or 404)
        else:
            self.send_file(file, is_cut=fault == "cut")

    do_HEAD = do_GET

    def send_file(self, file, is_cut):
        data, status, headers = file.read_bytes(), 200, {"Last_Modified": formatdate(file.stat().st_mtime, usegmt=True)}
        if self.server.has_etags:
            headers["ETag"] = f'"{hash(data)}"'
        if self.server.has_ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            start, stop = int(asked[1]), min(int(asked[2]) + 1, len(data))
            if start >= stop:
                return self.reply(416)
            data, status, headers["Content_Range"] = data[start:stop], 206, f"bytes {start}-{stop - 1}/{len(data)}"
        self.close_connection = is_cut
        self.reply(status, data[: len(data) // 2] if is_cut else data, len(data), **headers)


class Web(ThreadingHTTPServer):
    """Serves `folder`. `fault(name)` may give a status, "hang up" or "cut" in place of a file."""

    request_queue_size = 256
    delay, has_ranges, has_etags = 0, True, True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.lock, self.requests, self.busy, self.most_busy = threading.Lock(), [], 0, 0
        self.fault = lambda name: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        pass  # clients that hang up

    def taken(self, method):
        """The names that have been asked for in that way since the last call."""
        names = [name for own, name in self.requests if own == method]
        self.requests = [request for request in self.requests if request[0] != method]
        return names

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()


class Minio:
    """A real S3 server with one bucket, `data`."""

    def __init__(self, folder):
        (folder / "data").mkdir(exist_ok=True)
        self.address = f"127.0.0.1:{free_port()}"
        self.folder, self.url = folder, f"http://{self.address}"

    def __enter__(self):
        settings = {
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "HOME": str(self.folder),
        }
        environment = os.environ | settings | {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD}
        command = ["minio", "server", str(self.folder), "--address", self.address, "--quiet"]
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(600):
            with suppress(OSError):
                direct.open(f"{self.url}/minio/health/cluster").close()
                return self
            time.sleep(0.05)
        self.process.kill()
        raise TimeoutError("MinIO did not start")

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def bucket(self):
        from obstore.store import S3Store

        keys = {"access_key_id": USER, "secret_access_key": PASSWORD, "region": "us-east-1"}
        return S3Store("data", endpoint=self.url, client_options={"allow_http": True}, **keys)

    def upload(self, folder, prefix):
        """Copy a folder's files, and return its URL."""
        bucket = self.bucket()
        for file in folder.rglob("*"):
            if file.is_file():
                bucket.put(f"{prefix}/{file.relative_to(folder).as_posix()}", file.read_bytes())
        return f"s3://data/{prefix}"
