"""`kerf serve` on a free port of loopback, for the scripts that check it."""

import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Server:
    pid: int
    port: int

    def status(self, name: str) -> int:
        """A figure from /proc, such as RssAnon (in KiB) or Threads."""
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        return int(fields.get(name, fields["VmRSS"]).split()[0])

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))


@contextmanager
def serving(kerf: str, model: str, *flags: str) -> Iterator[Server]:
    """Ends the server with SIGTERM, and raises with its log unless that gives status 0."""
    with tempfile.NamedTemporaryFile() as log_file:
        log = Path(log_file.name)
        process = subprocess.Popen([kerf, "serve", model, "--port", "0", *flags], stderr=log_file)
        try:
            while not (found := re.search(r"listening on http://127\.0\.0\.1:(\d+)/", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError("the server did not start")
                time.sleep(0.1)
            yield Server(process.pid, int(found[1]))
        finally:
            process.terminate()
            try:
                status = process.wait(60)
            finally:
                process.kill()
            if status != 0:
                raise RuntimeError(f"the server ended with status {status}:\n{log.read_text()[-4000:]}")
