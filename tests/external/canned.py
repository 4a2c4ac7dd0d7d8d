"""A read-only stand-in for S3 and GCS, with objects that SeaweedFS cannot hold: it keeps keys as paths."""

import gzip
import json
import pickle
import re
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

_HOST = "127.0.0.1"
_TIME, _HTTP_TIME = "2020-01-01T00:00:00Z", "Wed, 01 Jan 2020 00:00:00 GMT"
_MOST_REQUESTS = 200  # so that a listing which goes in circles ends


@contextmanager
def canned_root(scheme, objects, metadata=None):
    """The root of `bucket`. `metadata` has further members of GCS's objects, by their keys."""
    # In a process of its own, as pyarrow keeps the GIL through some calls to GCS.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-I", __file__], **pipes) as child:
        try:
            pickle.dump((objects, metadata or {}), child.stdin)
            child.stdin.flush()
            user, region = ("key:secret", "&region=us-east-1") if scheme == "s3" else ("anonymous", "")
            port = int(child.stdout.readline())
            yield f"{scheme}://{user}@bucket?endpoint_override={_HOST}:{port}&scheme=http{region}"
        finally:
            child.kill()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        url, objects = urlsplit(self.path), self.server.objects
        query = dict(parse_qsl(url.query))
        is_gcs, key = re.fullmatch(r"(/storage/v1/b)?/bucket(?(1)/o)/?(.*)", unquote(url.path)).groups()
        listed = sorted(each for each in objects if each.startswith(query.get("prefix", "")))
        if self.server.requests > _MOST_REQUESTS:
            self._send(400, b"")
        elif not key and is_gcs:
            self._send(200, json.dumps({"items": [*map(self._described, listed)]}).encode())
        elif not key:
            self._send(200, self._s3_listing(listed, query).encode())
        elif key not in objects:
            self._send(404, b"")
        elif is_gcs and query.get("alt") != "media":
            self._send(200, json.dumps(self._described(key)).encode())
        elif self.server.metadata.get(key, {}).get("generation") == "2":  # replaced since it was described
            self._send(404, b"")
        else:
            self._send_object(objects[key], self.server.metadata.get(key, {}))

    do_HEAD = do_GET

    def _s3_listing(self, keys, query):
        depth = len(query.get("prefix", ""))
        cuts = {key: key.find("/", depth) + 1 if "delimiter" in query else 0 for key in keys}
        parts = [
            f"<CommonPrefixes><Prefix>{key[:cut]}</Prefix></CommonPrefixes>"
            if cut
            else f"<Contents><Key>{key}</Key><Size>{len(self.server.objects[key])}</Size>"
            f"<LastModified>{_TIME}</LastModified></Contents>"
            for key, cut in cuts.items()
        ]
        return f"<ListBucketResult>{''.join(dict.fromkeys(parts))}</ListBucketResult>"

    def _described(self, key):
        known = {"bucket": "bucket", "name": key, "generation": "1", "timeCreated": _TIME}
        return {**known, "size": str(len(self.server.objects[key])), **self.server.metadata.get(key, {})}

    def _send_object(self, content, metadata):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if metadata.get("contentEncoding") == "gzip" and metadata.get("cacheControl") != "no-transform":
            # https://cloud.google.com/storage/docs/transcoding
            self._send(
                200, gzip.decompress(content), {"X-GUploader-Response-Body-Transformations": "gunzipped"}
            )
        elif wanted:
            start, last = map(int, wanted.groups())
            self._send(
                206, content[start : last + 1], {"Content-Range": f"bytes {start}-{last}/{len(content)}"}
            )
        else:
            self._send(200, content)

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body),
            "Last-Modified": _HTTP_TIME,
            **(headers or {}),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer((_HOST, 0), _Handler) as server:
        (server.objects, server.metadata), server.requests = pickle.load(sys.stdin.buffer), 0
        print(server.server_port, flush=True)
        server.serve_forever()
