"""Runs at the start of every Python under `stepwatch run`, so Python 2.7 must be able to parse it.

Most of those never train, and may have to compile this file each time. So it is short, imports nothing new,
and leaves the rest to `startup.py`, once `torch`, `ray` or `stepwatch` has been imported.
Its folder is on PYTHONPATH: a second file there would shadow a module of the trainer's.
"""

import os
import sys

_folder = os.path.dirname(__file__)
sys.path[:] = [
    entry
    for entry in sys.path
    if entry != _folder
    and not (entry.endswith("injected") and os.path.realpath(entry) == _folder)
    and not entry.endswith("/stepwatch/launch/injected")  # another copy would do everything a second time
]
_this = sys.modules.pop(__name__)  # Python 2 empties a module that nothing refers to


class _Trigger:
    def __init__(self):
        # type: () -> None
        self.has_fired = False
        self.startup = type(sys)("stepwatch_startup")
        self.launch_folder = os.path.dirname(os.path.realpath(_folder))
        self.path = list(sys.path)  # without the script's folder, whose stepwatch.py would not be ours

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != "stepwatch" and (name not in ("torch", "ray") or self.has_fired):
            return None
        spec = None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec is None and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, self.path if name == "stepwatch" else path, target)
        # The environment's own copy wins. With no origin it is a mere folder, such as a clone.
        if name == "stepwatch" and (spec is None or spec.origin is None):
            home = os.path.dirname(os.path.dirname(self.launch_folder))
            spec = _machinery.PathFinder.find_spec(name, [home])
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec

    def fire(self):
        # type: () -> object
        if not self.has_fired:
            self.has_fired = True
            path = self.startup.__file__ = os.path.join(self.launch_folder, "startup.py")
            _machinery.SourceFileLoader(self.startup.__name__, path).exec_module(self.startup)
            self.startup.start()
        return self.startup


class _Loader:
    """A finder runs under the global import lock, where importing more could deadlock. A loader does not."""

    def __init__(self, loader):
        # type: (object) -> None
        self._loader = loader

    def __getattr__(self, name):
        # type: (str) -> object
        return getattr(self._loader, name)

    def exec_module(self, module):  # type: ignore[no-untyped-def]
        module.__loader__ = module.__spec__.loader = self._loader
        module.__loader__.exec_module(module)
        _trigger.fire()


def _finish(env):  # type: ignore[no-untyped-def]
    if env["STEPWATCH_COMMAND_PID"] == str(os.getpid()):  # not a forked child
        _trigger.fire().finish(env)  # type: ignore[attr-defined]


try:
    # The user's own takes this one's place. `site` expects the ImportError if there is none.
    __import__(__name__)
finally:
    if sys.hexversion >= 0x03090000:
        _machinery = sys.modules["_frozen_importlib_external"]  # what importlib.machinery hands out
        _trigger = _Trigger()
        sys.meta_path.insert(0, _trigger)
        if os.environ.get("STEPWATCH_COMMAND_PID") == str(os.getpid()):
            __import__("atexit").register(_finish, dict(os.environ))  # the first, so it runs last
        if "torch" in sys.modules or "ray" in sys.modules or "stepwatch" in sys.modules:
            _trigger.fire()
    elif "STEPWATCH_WARNED" not in os.environ:
        os.environ["STEPWATCH_WARNED"] = "1"
        sys.stderr.write("stepwatch: not watching " + sys.executable + ": it is older than Python 3.9\n")
