"""Has coding agents and agent frameworks, unchanged, each complete a tool round trip against `kerf serve`.

    python tests/clients/check_clients.py build/kerf FOLDER [CLIENT...] [--model MODEL]

It needs uv, with which it installs each client in FOLDER. The model's replies are scripted, unless one is named: small
real models can serve the frameworks, but not the agents' prompts. The second request must reuse the first one's prompt.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from scripted_model import REASONING, Script, call, serving_script
from server_process import Server, serving

KEY = "none"
PATIENCE = 1800  # seconds
TASK = "Find out how warm it is."
COMMAND = "echo $((20 + 1)) C"  # only running it gives the result that the script waits for
ANSWER = ["It is ", "21 degrees."]

CODEX_CONFIG = """model = "local"
model_provider = "kerf"
check_for_update_on_startup = false
analytics.enabled = false

[model_providers.kerf]
name = "kerf"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "OPENAI_API_KEY"
"""

# Its arguments are the client's environment, its empty home and the server's URL. It returns commands to run in turn.
Launcher = Callable[[Path, Path, str], list[list[str | Path]]]


@dataclass
class Client:
    package: str
    launch: Launcher
    first: Script
    second: Script
    expected: str = "21"  # in what it prints
    least_reuse: float = 0.99  # of the first prompt


def bundled(environment: Path, name: str) -> Path:
    return next(path for path in environment.glob(f"lib/*/site-packages/**/{name}") if path.is_file())


def codex(environment: Path, home: Path, url: str) -> list[list[str | Path]]:
    (home / ".codex").mkdir()
    (home / ".codex" / "config.toml").write_text(CODEX_CONFIG.format(url=url))
    return [[bundled(environment, "codex"), "exec", "--skip-git-repo-check", TASK]]


def claude_code(environment: Path, _home: Path, _url: str) -> list[list[str | Path]]:
    return [[bundled(environment, "claude"), "--print", TASK, "--allowedTools", "Bash"]]


def mini_swe_agent(environment: Path, _home: Path, _url: str) -> list[list[str | Path]]:
    return [[environment / "bin/mini", "--model", "openai/local", "--task", TASK, "--yolo", "--exit-immediately"]]


def aider(environment: Path, home: Path, _url: str) -> list[list[str | Path]]:
    """It has no tools: the model writes a file anew. It runs twice, to make a second request."""
    (home / "notes.txt").write_text("cold\n")
    quiet = ["--no-git", "--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-show-model-warnings"]
    run: list[str | Path] = [environment / "bin/aider", "--model", "openai/local", *quiet, "-m", TASK, "notes.txt"]
    return [run, run, ["grep", "--count", "--with-filename", "warm", "notes.txt"]]


def framework(name: str) -> Launcher:
    program = Path(__file__).resolve().with_name("frameworks.py")
    return lambda environment, _home, _url: [[environment / "bin/python", program, name]]


WEATHER = REASONING + call("weather", city="Paris")
CLIENTS = {
    "codex": Client("openai-codex-cli-bin==0.173.0", codex, REASONING + call("exec_command", cmd=COMMAND), ANSWER),
    "claude-code": Client("claude-agent-sdk==0.2.205", claude_code, REASONING + call("Bash", command=COMMAND), ANSWER),
    "mini-swe-agent": Client(
        "mini-swe-agent==2.4.6",
        mini_swe_agent,
        REASONING + call("bash", command=COMMAND),
        call("bash", command="true; echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"),
    ),
    # Only its instructions come before the file, which has changed.
    "aider": Client("aider-chat==0.86.2", aider, ["notes.txt\n```\n", "warm\n```"], [], "notes.txt:1", least_reuse=0.5),
    "openai": Client("openai==3.76.1", framework("openai"), WEATHER, ANSWER),
    "anthropic": Client("anthropic==2.25.0", framework("anthropic"), WEATHER, ANSWER),
    "openai-agents": Client("openai-agents==0.30.0", framework("openai_agents"), WEATHER, ANSWER),
    "pydantic-ai": Client(
        "pydantic-ai-slim[openai]==2.84.0", framework("pydantic_ai"), WEATHER, call("final_result", celsius=21)
    ),
    "langchain": Client("langchain-openai==1.8.11", framework("langchain"), WEATHER, ['{"celsius"', ": 21}"]),
    "litellm": Client("litellm==1.115.1", framework("litellm"), WEATHER, ANSWER),
}


def install(package: str, environment: Path) -> None:
    subprocess.run(["uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable, environment], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", environment, package], check=True)


def variables(home: Path, url: str) -> dict[str, str]:
    """Telemetry is off. The server is the proxy too, so it refuses and logs any other request."""
    return {
        "PATH": os.defpath,
        "HOME": str(home),
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",
        "OPENAI_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "MSWEA_CONFIGURED": "1",
        "MSWEA_COST_TRACKING": "ignore_errors",
        **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], url),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1"),
    }


def round_trip(client: Client, environment: Path, server: Server) -> str:
    printed = ""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        for command in client.launch(environment, home, server.url):
            done = subprocess.run(
                command,
                cwd=home,
                env=variables(home, server.url),
                input="",
                capture_output=True,
                text=True,
                timeout=PATIENCE,
            )
            printed += done.stdout
            assert done.returncode == 0, printed + done.stderr
    assert client.expected in printed, printed
    first, second = server.finished()[:2]
    assert second.reused >= client.least_reuse * first.prompt, (first, second)
    return f"{first.path}: the second request reused {second.reused} tokens, and the first had {first.prompt}"


def server_for(client: Client, kerf: str, model: str | None) -> AbstractContextManager[Server]:
    # The limit ends a model that rambles.
    flags = "--api-key", KEY, "--parallel", "1", "--max-tokens", "200"
    if model:
        return serving(kerf, model, "--ctx", "4096", "--think", "off", "--temp", "0", *flags)
    return serving_script(kerf, client.first, client.second, "--ctx", "200000", *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kerf")
    parser.add_argument("folder", type=Path)
    parser.add_argument("clients", nargs="*", default=list(CLIENTS), help=", ".join(CLIENTS))
    parser.add_argument("--model")
    arguments = parser.parse_args()
    failed = []
    for name in arguments.clients:
        client, environment = CLIENTS[name], arguments.folder.resolve() / name
        install(client.package, environment)
        with server_for(client, arguments.kerf, arguments.model) as server:
            try:
                print(f"{name}: {round_trip(client, environment, server)}", flush=True)
            except (AssertionError, subprocess.TimeoutExpired) as error:
                print(f"{name}: FAILED\n{error}\n{server.log.read_text()[-3000:]}", flush=True)
                failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
