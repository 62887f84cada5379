"""A pytest plugin that tests each mutant in a fork of one pytest session.

`mutmut run` starts pytest and collects the tests again for each mutant, which takes most of its time.
A fork inherits the caches of module-level objects, so a test of a cached function needs a new object.
"""

import gc
import os
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from mutmut.mutation.trampoline import set_mutant_under_test
from mutmut.state import state

FORK = get_context("fork")
_tests_by_function = defaultdict(list)
"""The tests that call each mutated function. Workers inherit it, because a test cannot be pickled."""


class MutationPlugin:
    def __init__(self, mutants_by_function):
        self._mutants_by_function = mutants_by_function
        self.survivors = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        packages = {function.split(".")[1] for function in self._mutants_by_function}
        tests = [test for test in session.items if test.path.parent.name in packages]
        _record_called_functions(tests)
        gc.freeze()
        # The second run shows that a failure in a fork is due to the mutant.
        if session.testsfailed or _find_failing_test("", tests):
            pytest.exit("the tests fail without a mutant", pytest.ExitCode.TESTS_FAILED)
        with ProcessPoolExecutor(mp_context=FORK) as pool:
            functions = self._mutants_by_function
            results = pool.map(_find_survivors, functions, functions.values())
            for (function, mutants), survivors in zip(functions.items(), results, strict=True):
                session.config.get_terminal_writer().line(
                    f"{function}: {len(survivors)} of {len(mutants)} survived"
                )
                self.survivors += survivors
        return True


class _ExitOnFailure:
    """Skips the teardown, which a mutant could make hang."""

    def pytest_runtest_logreport(self, report):
        if report.failed:
            os._exit(pytest.ExitCode.TESTS_FAILED)


def _record_called_functions(tests):
    """Fill `_tests_by_function`, with the fastest tests first, and set each test's timeout."""
    set_mutant_under_test("stats")
    runs = []
    for test in tests:
        state()._stats.clear()
        started_at = time.monotonic()
        test.ihook.pytest_runtest_protocol(item=test, nextitem=None)
        duration = time.monotonic() - started_at
        # A timeout kills a mutant, so it must be long enough for a busy machine. The default
        # method raises an exception, which an event loop can swallow.
        test.add_marker(pytest.mark.timeout(15 + 10 * duration, method="thread"))
        runs.append((duration, test, set(state()._stats)))
    for _, test, functions in sorted(runs, key=lambda run: run[0]):
        for function in functions:
            _tests_by_function[function].append(test)


def _find_survivors(function, mutants):
    """Run only the tests of the function's own package, starting with those of its module."""
    _, package, module, _ = function.split(".")
    tests = [test for test in _tests_by_function[function] if test.path.parent.name == package]
    tests.sort(key=lambda test: test.path.stem != f"test_{module}")
    survivors = []
    for mutant in mutants:
        if test := _find_failing_test(mutant, tests):
            tests.insert(0, tests.pop(tests.index(test)))  # It is likely to kill the next mutant too.
        else:
            survivors.append(mutant)
    return survivors


def _find_failing_test(mutant, tests):
    current_index = FORK.RawValue("i")

    def run_tests():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        set_mutant_under_test(mutant)
        tests[0].config.pluginmanager.register(_ExitOnFailure())
        for current_index.value, test in enumerate(tests):
            test.ihook.pytest_runtest_protocol(item=test, nextitem=None)
        os._exit(0)

    if not tests:
        return None
    process = FORK.Process(target=run_tests)
    process.start()
    process.join()
    return tests[current_index.value] if process.exitcode else None
