"""testonce ui"""

import signal
import socket
import subprocess
import time

from testonce.cli import terminal
from testonce.cli.arguments import read_layers
from testonce.config.compose import compose
from testonce.core.errors import InputError, TestonceError

_DEFAULT_PORT = 5000


def main(words: list[str]) -> int:
    port, words = _port(words)
    settings = compose(read_layers(words)).tracking
    from testonce.data.readers import without_credentials
    from testonce.tracking.store import Store
    from testonce.tracking.ui import runs_page, ui_command

    store = Store.open(settings, create=False)
    page = runs_page(store, settings.experiment)
    if store.uri.startswith(("http://", "https://")):
        terminal.say(
            f"This store has its own UI: {without_credentials(store.uri).rstrip('/')}{page}"
        )
        return 0
    if _answers(port):
        raise InputError(f"Port {port} is in use. Choose another: testonce ui --port {port + 1}")
    terminal.say("Starting MLflow's UI. Ctrl-C stops it.")
    return _serve(*ui_command(store, port), port, page)


def _serve(arguments: list[str], environment: dict[str, str], port: int, page: str) -> int:
    """Until Ctrl-C or SIGTERM, neither of which may leave the server behind."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                terminal.say(f"Open http://127.0.0.1:{port}{page}")
            code = server.wait()
        except KeyboardInterrupt:
            return 0
        finally:
            server.terminate()
    if code != 0:
        raise TestonceError(f"MLflow's server stopped with exit code {code}.")
    return 0


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _port(words: list[str]) -> tuple[int, list[str]]:
    words = [
        part
        for word in words
        for part in (word.split("=", 1) if word.startswith("--port=") else [word])
    ]
    if "--port" not in words:
        return _DEFAULT_PORT, words
    at = words.index("--port")
    text = "".join(words[at + 1 : at + 2])
    if not text.isdecimal() or not 0 < int(text) < 65535:
        raise InputError("--port takes a number from 1 to 65534.")
    return int(text), words[:at] + words[at + 2 :]
