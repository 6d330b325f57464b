"""Other LLM gateways, each as one process on loopback that only passes requests on: no limits and no database."""

import subprocess
import sys
from pathlib import Path

from sides import Side, key, listening

from harness import ROOT, free_port

LITELLM, PORTKEY = "litellm[proxy]==1.108.22", "@portkey-ai/gateway@1.15.2"
FOLDER = ROOT / ".tools/rivals"
# Portkey has no option for its address.
ON_LOOPBACK = """
const { Server } = require("net"), { listen } = Server.prototype;
Server.prototype.listen = function (port, ...rest) { return listen.call(this, port, "127.0.0.1", rest.at(-1)); };
"""


def _install(program: Path, *commands: list) -> Path:
    for command in [] if program.exists() else commands:
        subprocess.run(command, check=True, stdout=sys.stderr)
    return program


def litellm(workspace, provider_port: int) -> Side:
    venv, port = FOLDER / "litellm", free_port()
    install = [venv / "bin/pip", "install", "--quiet", LITELLM]
    program = _install(venv / "bin/litellm", [sys.executable, "-m", "venv", venv], install)
    target = {"model": "openai/gpt-4o-mini", "api_base": f"http://127.0.0.1:{provider_port}/v1", "api_key": "sk-p"}
    config = {
        "model_list": [{"model_name": "gpt-4o-mini", "litellm_params": target}],
        "general_settings": {"master_key": key(0)},
    }
    options = ["--config", workspace.write("litellm.yaml", config), "--host", "127.0.0.1", "--port", port]
    # It would otherwise fetch its price list.
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
    process = workspace.start(program, *options, "--telemetry", "False", env=env)
    return Side(listening(process, port), process.pid)


def portkey(workspace) -> Side:
    folder, port = FOLDER / "portkey", free_port()
    install = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--loglevel", "error", PORTKEY]
    program = _install(folder / "node_modules/@portkey-ai/gateway/build/start-server.js", install)
    preload = workspace.write("loopback.cjs", ON_LOOPBACK)
    process = workspace.start("node", "--require", preload, program, f"--port={port}", "--headless")
    return Side(listening(process, port), process.pid)


def portkey_headers(provider_port: int) -> dict[str, str]:
    return {"x_portkey_provider": "openai", "x_portkey_custom_host": f"http://127.0.0.1:{provider_port}/v1"}
