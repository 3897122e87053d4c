"""Runs a function of a test module as a program of its own, since a process can load only one driver, once.

A generator function runs in steps: each `yield` hands a value to the test and waits for the next `step`.
"""

import functools
import importlib
import inspect
import os
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


class Program:
    def __init__(self, function, *arguments, environment=None, prefix=()):
        path = Path(inspect.getfile(inspect.unwrap(function))).relative_to(REPOSITORY)
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "tests.simulated_driver.programs"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=REPOSITORY,
            env=os.environ | (environment or {}),
        )
        _send(self.process.stdin, (".".join(path.with_suffix("").parts), function.__name__, arguments))

    def step(self, value=None):
        _send(self.process.stdin, value)
        failure, result = pickle.load(self.process.stdout)
        assert not failure, failure
        return result

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.process.stdout.close()
        self.process.stdin.close()


def run(function, *arguments, **options):
    with Program(function, *arguments, **options) as program:
        return program.step()


def as_program(test):
    """The test's body runs in its own process, on the `machine` fixture's driver."""

    @functools.wraps(test)
    def start(machine, **parameters):
        run(
            test,
            *(parameters[name] for name in inspect.signature(test).parameters),
            environment=machine.environment,
        )

    names = ["machine", *inspect.signature(test).parameters]
    start.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    )
    return start


def _send(pipe, value):
    pickle.dump(value, pipe)
    pipe.flush()


def _serve(requests, replies):
    module, name, arguments = pickle.load(requests)
    function, steps = inspect.unwrap(getattr(importlib.import_module(module), name)), None
    while requests.peek(1):
        value = pickle.load(requests)
        try:
            if inspect.isgeneratorfunction(function):
                steps = steps or function(*arguments)
                _send(replies, (None, steps.send(value)))
            else:
                _send(replies, (None, function(*arguments)))
        except BaseException as error:
            details = traceback.TracebackException.from_exception(error, capture_locals=True)
            _send(replies, ("".join(details.format()), None))


if __name__ == "__main__":
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _serve(sys.stdin.buffer, _replies)
