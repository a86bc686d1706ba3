"""Without `--complete`, a test that needs a package which is not installed is skipped, and no other test is.

While tests are collected, a test module's import of such a package gives an `Absent` in its place. The module
then loads, and only the tests that use that stand-in are skipped. So is a test in which gpukern itself, or
another process, says that it needs the package.
"""

import builtins
import importlib.util
import inspect
import re
from pathlib import Path

import pytest

_TESTS = str(Path(__file__).parent)
#: Python's words for a missing package, and gpukern's.
_NEEDS = re.compile(r"No module named '(\w+)|needs ([\w-]+): in a clone of gpukern")


def is_missing(package):
    if package == "numba-cuda":  # it may be installed beside a NumPy that it does not work with
        from gpukern.backends.cuda.diagnosis import numba_cuda_obstacle

        return numba_cuda_obstacle() is not None
    return importlib.util.find_spec(package) is None


class Absent:
    """A missing package, or anything that a module takes from it or makes with it as it loads."""

    def __init__(self, package, plugin):
        self._package, self._plugin = package, plugin

    def _skip(self, *_):
        if self._plugin.collecting:  # the module cannot load, and is skipped under its own name
            self._plugin.used = self._package
            raise ImportError(f"needs {self._package}")
        pytest.skip(f"needs {self._package}")

    def _derived(self, *_):
        if not self._plugin.collecting:
            self._skip()
        self._plugin.used = self._package
        return self

    def __getattr__(self, name):
        if name.startswith("_"):  # pytest and NumPy ask every object about these
            raise AttributeError(name)
        return self._derived()

    def __call__(self, *arguments, **_):
        if arguments and inspect.isfunction(test := arguments[0]) and test.__name__.startswith("test"):
            return pytest.mark.skip(f"needs {self._package}")(test)  # it is a decorator, such as `given`
        return self._derived()

    __getitem__ = __mul__ = __rmul__ = __or__ = _derived
    __iter__ = __len__ = __enter__ = __exit__ = __array__ = __instancecheck__ = _skip


class MissingPackages:
    """The pytest plugin."""

    def __init__(self):
        self.complete, self.collecting, self.used = False, True, None
        self._import, builtins.__import__ = builtins.__import__, self._import_or_stand_in

    def _import_or_stand_in(self, name, globals=None, locals=None, fromlist=(), level=0):
        try:
            return self._import(name, globals, locals, fromlist, level)
        except ModuleNotFoundError as error:
            importer = Path((globals or {}).get("__file__") or "")
            by_a_test = importer.is_relative_to(_TESTS) and importer != Path(_TESTS, "conftest.py")
            if self.complete or not by_a_test or error.name != name.partition(".")[0]:
                raise
            return Absent(error.name, self)

    def pytest_configure(self, config):
        self.complete = config.getoption("--complete")
        if self.complete and self.used:
            raise pytest.UsageError(f"{self.used} is not installed")

    def pytest_collection_finish(self):
        self.collecting, builtins.__import__ = False, self._import

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        """A module that cannot load without what it takes from a package is skipped whole."""
        self.used = None
        report = yield
        if report.failed and self.used:
            report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"needs {self.used}")
        return report

    def pytest_runtest_setup(self, item):
        for value in item.callspec.params.values() if hasattr(item, "callspec") else ():
            if isinstance(value, Absent):
                value._skip()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if report.failed and call.excinfo is not None and not self.complete:
            named = (first or second for first, second in _NEEDS.findall(_said(call.excinfo.value, report)))
            if package := next(filter(is_missing, named), None):
                report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"needs {package}")
        return report


def _said(error, report):
    """The messages of a failure and of its causes, and what the test wrote to standard error."""
    said = [report.capstderr]
    while error is not None:
        said.append(f"{error} {getattr(error, 'stderr', '')}")
        error = error.__cause__ or error.__context__
    return "\n".join(said)
