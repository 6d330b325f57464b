"""The programs under test, and the folder and processes of one test."""

import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

import yaml

ROOT = Path(__file__).resolve().parents[3]
BINARIES = ROOT / os.environ.get("BINARIES", Path(os.environ.get("CARGO_TARGET_DIR", "target"), "debug"))
SLUICE = BINARIES / "sluice"
SIMULATOR = BINARIES / "sluice-simulator"
ENVOY = os.environ.get("ENVOY") or shutil.which("envoy") or str(ROOT / ".tools/bin/envoy")

# A developer's own keys, caps and proxies must not reach a test.
INHERITED = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ} | {"ENVOY": ENVOY}
CRASH = re.compile(r"panicked at|Function: \S+ failed|Caught (Segmentation fault|Abort)")

T = TypeVar("T")


def eventually(check: Callable[[], T], timeout: float = 30) -> T:
    """The first true result of `check`."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.02)
    return result


def free_port() -> int:
    """For an address that must be known in advance, or that nothing listens on. Otherwise ask for port 0."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Process(subprocess.Popen):
    """A child whose standard output and error go to one file."""

    def __init__(self, command: list, log: Path, env: dict[str, str]):
        self.log_path = log
        self.may_crash = False
        with log.open("ab") as output:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=log.parent, env=env)

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def until(self, check: Callable[[], T], timeout: float = 90) -> T:
        """As `eventually`, but fails at once if the process ends."""

        def check_while_alive() -> T:
            ended = self.poll() is not None
            result = check()
            assert result or not ended, f"it ended with status {self.returncode}:\n{self.log}"
            return result

        return eventually(check_while_alive, timeout)

    def until_logged(self, pattern: str, since: int = 0) -> re.Match:
        return self.until(lambda: re.search(pattern, self.log[since:]))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What is sent to it meanwhile reaches it all at once."""
        self.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.send_signal(signal.SIGCONT)

    def stop(self) -> int:
        """Sends SIGTERM and gives the exit status."""
        self.terminate()
        try:
            return self.wait(30)
        finally:
            self.kill()


class Workspace(ExitStack):
    """One test's folder. On leaving, it stops its processes, last first, and fails if one of them panicked."""

    def __init__(self, folder: Path, shows_logs: bool = True):
        super().__init__()
        self.folder, self.shows_logs = folder, shows_logs
        # The environment of every command. Simulators add their accounts' keys.
        self.env = dict(INHERITED)
        self._numbers = itertools.count(1)

    def path(self, name: str) -> Path:
        """A path that is not in use yet."""
        return self.folder / f"{next(self._numbers)}-{name}"

    def write(self, name: str, content: dict | str) -> Path:
        path = self.path(name)
        path.write_text(as_text(content))
        return path

    def sluice(self, *arguments, stdin: str = "", env: dict | None = None, check: bool = True):
        """Runs `sluice` to its end."""
        command, env = [SLUICE, *map(str, arguments)], self.env | (env or {})
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, cwd=self.folder, env=env)
        assert result.returncode == 0 or not check, result.stderr
        return result

    def start(self, program, *arguments, env: dict | None = None) -> Process:
        log = self.path(f"{Path(program).name}.log")
        process = Process([program, *map(str, arguments)], log, self.env | (env or {}))
        self.callback(_finish, process, self.shows_logs)
        return process


def as_text(content: dict | str) -> str:
    return content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)


def _finish(process: Process, shows_log: bool) -> None:
    process.stop()
    if shows_log:
        # Pytest shows this when the test failed.
        print(f"--- {process.log_path}\n{process.log[-5000:]}")
    assert process.may_crash or not CRASH.search(process.log), f"a panic or crash is in {process.log_path}"
