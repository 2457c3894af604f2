"""Per-run conditions that the operator sets and the workload reads. They are files, which survive every fault."""

from pathlib import Path

UNBLOCKED, CODE_CHANGED = "unblocked", "code_changed"


def set_switch(directory: Path, run_id: str, name: str, *, is_on: bool = True) -> None:
    path = directory / f"{run_id}.{name}"
    if is_on:
        path.touch()
    else:
        path.unlink()


def is_set(directory: Path, run_id: str, name: str) -> bool:
    return (directory / f"{run_id}.{name}").exists()
