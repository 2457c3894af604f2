"""python3 ops/local_cluster.py --app MODULE:ATTRIBUTE: the whole cluster on this machine, without Docker."""

import argparse
import contextlib
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--app", default="examples.cluster_app:app")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--port", default="8000")
    parser.add_argument("--flower-port", default="5555")
    parser.add_argument("--data", type=Path, default=Path(".handrail-cluster"), help="kept from one start to the next")
    return parser.parse_args()


def write_private_file(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)


def main(options: argparse.Namespace) -> None:
    from scripts.servers import NotInstalled, Postgres, Redis, Server

    Server.process_group = 0  # After Ctrl-C, the servers must outlive the workers, which release their runs.
    data = options.data.resolve()
    data.mkdir(parents=True, exist_ok=True)
    if not (data / "password").exists():
        write_private_file(data / "password", secrets.token_hex(16))
    password = (data / "password").read_text()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        try:
            postgres = stack.enter_context(Postgres(data / "postgres", password))
            redis = stack.enter_context(Redis(password))
        except (NotInstalled, RuntimeError) as error:
            sys.exit(str(error))
        stack.callback(postgres.stop, signal.SIGINT)
        settings = {"APP": options.app, "DATABASE_URL": postgres.url(), "BROKER_URL": redis.url}
        os.environ.update({f"HANDRAIL_{name}": value for name, value in settings.items()})
        write_private_file(
            data / "env", "".join(f"export HANDRAIL_{name}={value}\n" for name, value in settings.items())
        )
        handrail = [sys.executable, "-m", "handrail"]
        if subprocess.run([*handrail, "db", "upgrade"]).returncode:
            sys.exit(1)
        print(f"To use the handrail command with this cluster, run: . {data / 'env'}", flush=True)
        commands = ["serve", "--port", options.port], ["flower", "--port", options.flower_port]
        for command in (*commands, ["worker", "--processes", str(options.workers)]):
            process = subprocess.Popen([*handrail, *command], process_group=0)
            stack.callback(process.wait)
            stack.callback(process.terminate)
        os.wait()
        sys.exit("One of the cluster's processes has ended, so the others are stopped.")


if __name__ == "__main__":
    try:
        import handrail.app  # noqa: F401
    except ImportError:
        from scripts.environment import PYTHON, install_package

        install_package("")
        os.execv(PYTHON, [str(PYTHON), *sys.argv])
    main(parse_options())
