"""`kerf serve` on a free port of loopback, for the scripts that check it."""

import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

FINISHED = re.compile(r"POST (\S+): (\w+) \[.*prompt (\d+) tokens(?: \((\d+) reused)?")


@dataclass
class Finished:
    path: str
    reason: str
    prompt: int  # tokens
    reused: int


@dataclass
class Server:
    pid: int
    port: int
    log: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def finished(self) -> list[Finished]:
        """The replies so far, by the log."""
        lines = FINISHED.findall(self.log.read_text())
        return [Finished(path, reason, int(prompt), int(reused or 0)) for path, reason, prompt, reused in lines]

    def await_line(self, words: str) -> None:
        for _ in range(600):
            if words in self.log.read_text():
                return
            time.sleep(0.1)
        raise RuntimeError(f"the log does not say {words!r}")

    def status(self, name: str) -> int:
        """A figure from /proc, such as RssAnon (in KiB) or Threads."""
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        return int(fields.get(name, fields["VmRSS"]).split()[0])

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))


@contextmanager
def serving(kerf: str, model: str | None, *flags: str) -> Iterator[Server]:
    """Ends the server with SIGTERM, and raises with its log unless that gives status 0."""
    with tempfile.NamedTemporaryFile() as log_file:
        log = Path(log_file.name)
        process = subprocess.Popen([kerf, "serve", *filter(None, [model]), "--port", "0", *flags], stderr=log_file)
        try:
            while not (found := re.search(r"listening on http://127\.0\.0\.1:(\d+)/", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError("the server did not start")
                time.sleep(0.1)
            yield Server(process.pid, int(found[1]), log)
        finally:
            process.terminate()
            try:
                status = process.wait(60)
            finally:
                process.kill()
            if status != 0:
                raise RuntimeError(f"the server ended with status {status}:\n{log.read_text()[-4000:]}")
