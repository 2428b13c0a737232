"""A stand-in for `python -m` whose libraries are imported already.

The workflow's tests start hundreds of processes, and each would spend seconds importing torch.
This server imports once, and forks for each command. Snakemake, its shell and the stages are real.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from functools import cache
from pathlib import Path

LIBRARIES = [
    *("snakemake.cli", "snakemake.api", "snakemake.workflow", "chardet", "timm", "torchvision"),
    *("matplotlib.backends.backend_agg", "transformers.models.dinov2.modeling_dinov2"),
    "transformers.models.detr.modeling_detr",
]
CLIENT = """#!/bin/sh
''''exec '{python}' -ISB "$0" "$@" # '''
import json, os, socket, sys

hub = {{key: value for key, value in os.environ.items() if key.startswith("HF_")}}
if sys.argv[1] != "-m" or sys.argv[2].startswith("torch") or hub != {hub!r}:
    os.execv({python!r}, [{python!r}, *sys.argv[1:]])  # the hub reads its settings on import
os.environ.pop("ATTNCAP_LAUNCHER", None)  # a forked command is not its launcher's child
with socket.socket(socket.AF_UNIX) as server:
    server.connect({address!r})
    socket.send_fds(server, [b" "], [0, 1, 2])
    server.sendall(json.dumps([sys.argv[2:], os.getcwd(), dict(os.environ)]).encode() + b"\\n")
    sys.exit(server.recv(1)[0])
"""


@cache
def warm_python():
    """Starts the server, which ends with this process, and returns the program to call."""
    folder = tempfile.TemporaryDirectory(prefix="warm")
    program, address = Path(folder.name, "python"), str(Path(folder.name, "socket"))
    hub = {key: value for key, value in os.environ.items() if key.startswith("HF_")}
    program.write_text(CLIENT.format(python=sys.executable, address=address, hub=hub))
    program.chmod(0o755)
    if (java := Path(sys.executable).with_name("java")).exists():
        program.with_name("java").symlink_to(java)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", __file__, address, program]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert server.stdout.readline() == b"ready\n"
    atexit.register(lambda: (server.stdin.close(), server.wait(), folder.cleanup()))
    return str(program)


def _serve(address, program):
    import attncap
    from attncap.cache.code import Code

    modules = pkgutil.walk_packages(attncap.__path__, "attncap.")
    for name in [*LIBRARIES, *(m.name for m in modules if not m.name.endswith("__main__"))]:
        importlib.import_module(name)
    Code.of(*Path(attncap.__file__).parent.rglob("*.py"))
    gc.freeze()
    listener = socket.create_server(address, family=socket.AF_UNIX)
    print("ready", flush=True)
    if server := os.fork():
        sys.stdin.read()
        os.kill(server, signal.SIGKILL)
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as client:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                if not (command := os.fork()):
                    os._exit(_run(client, program))
                client.send(bytes([os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]) % 256]))
                os._exit(0)


def _run(client, program):
    for target, source in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(source, target)
        os.close(source)
    sys.argv, folder, environment = json.loads(client.makefile().readline())
    if (path := environment.get("PYTHONPATH")) != os.environ.get("PYTHONPATH"):
        sys.path[:0] = path.split(os.pathsep) if path else []
        for name in [name for name in sys.modules if name.partition(".")[0] == "attncap"]:
            del sys.modules[name]
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.remove(str(Path(__file__).parent))
    sys.executable, status = program, 0
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


if __name__ == "__main__":
    _serve(*sys.argv[1:])
