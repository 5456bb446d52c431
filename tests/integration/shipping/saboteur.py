"""An entrypoint that starts the real server on another port, and spoils its API in three ways, each for one check."""

import json
import os
import signal
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INNER_PORT = "9100"
busy = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        asked = json.loads(body or "{}")
        prompt = str(asked.get("prompt"))
        if prompt.endswith(". The") and not busy.acquire(blocking=False):
            return self.send_error(503)
        request = urllib.request.Request(f"http://127.0.0.1:{INNER_PORT}{self.path}", body, dict(self.headers))
        try:
            content = urllib.request.urlopen(request).read()
        except OSError:
            return self.send_error(503)
        if prompt.startswith("Long ago"):
            answer = json.loads(content)
            answer["choices"][0]["text"] = prompt + answer["choices"][0]["text"]
            content = json.dumps(answer).encode()
        if asked.get("stream"):
            content = content.replace(b'"text":"', b'"text":"\\ufffd').replace(b'"text": "', b'"text":"\\ufffd')
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(content)

    do_GET = do_POST


server = subprocess.Popen(sys.argv[1:], env=os.environ | {"TRTBAKE_OPENAI_PORT": INNER_PORT})
signal.signal(signal.SIGTERM, lambda *_: server.kill())
threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", 9000), Handler).serve_forever, daemon=True).start()
server.wait()
