"""Runs the installed `handrail` command."""

import json
import os
import pty
import subprocess
import sys


class Shell:
    def __init__(self, directory):
        self.directory = directory

    def command(self, arguments):
        return [os.path.join(os.path.dirname(sys.executable), "handrail"), *arguments]

    def __call__(self, *arguments, code=0, typed=None):
        """With `typed`, standard input is a terminal."""
        controller, terminal = pty.openpty()
        os.write(controller, (typed or "").encode())
        stdin = terminal if typed else subprocess.DEVNULL
        result = subprocess.run(
            self.command(arguments), cwd=self.directory, stdin=stdin, capture_output=True, text=True, timeout=100
        )
        os.close(controller)
        os.close(terminal)
        assert result.returncode == code, result.stdout + result.stderr
        self.errors = result.stderr
        return result.stdout

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, "--json", code=code))
