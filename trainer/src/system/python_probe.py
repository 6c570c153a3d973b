"""Reports which Python environment and code a training run uses. Lockstep loads it as `sitecustomize`.

LOCKSTEP_PROBE_VERSIONS names a file that receives the versions of the interpreter and of the installed packages.

LOCKSTEP_PROBE_CONFIG names the config of one side of `trainer check --against`, with tab-separated lines:

    report        the file that receives this side's records
    working_tree  the top of the user's working tree
    checkout      the tree that this side must run; imports from the working tree are redirected to it
    module        the path, relative to its import root, of a module that differs between the sides (repeated)
    audit         present if reads from the working tree are to be recorded

It runs in the user's interpreter before any of their code, so it supports Python 3.7 and imports little.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Two copies of this file can be loaded in one process, and `sys` is what they share.
INSTALLED_MARKER = "_lockstep_import_monitor"
NATIVE_SUFFIXES = (".so", ".dylib")


def append_records(path: str, records: list[tuple[str, str]]) -> None:
    """Appends with one write, so that the records of concurrent processes do not interleave."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    except OSError:
        return  # A process that outlives its run, or one in a sandbox, must not fail because of the probe.
    try:
        os.write(descriptor, os.fsencode("".join(f"{key}\t{value}\n" for key, value in records)))
    finally:
        os.close(descriptor)


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def list_distributions() -> Iterator[tuple[str, str, str]]:
    """Yields the normalised name, version and metadata directory of each distribution, in import order."""
    for directory in sys.path:
        try:
            entries = sorted(os.listdir(directory))
        except OSError:
            continue
        for entry in entries:
            stem, extension = os.path.splitext(entry)
            if extension in (".dist-info", ".egg-info") and "-" in stem:
                name, version = stem.split("-")[:2]
                yield name.lower().replace("_", "-").replace(".", "-"), version, os.path.join(directory, entry)


def read_direct_url(metadata_directory: str) -> str:
    """The record of an installation from a directory or URL (PEP 610), without spaces."""
    return read_text(os.path.join(metadata_directory, "direct_url.json")).replace(" ", "")


def report_versions(path: str) -> None:
    versions = {"python": sys.version.split()[0]}
    for name, version, metadata_directory in list_distributions():
        # An editable install is the user's own code, and its version often changes with every commit.
        if '"editable":true' not in read_direct_url(metadata_directory):
            versions.setdefault(name, version)
    append_records(path, list(versions.items()))


def is_below(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory + os.sep)


class ImportMonitor:
    """A meta path finder that redirects imports from the working tree, and records where changed modules come from."""

    def __init__(self, config_path: str) -> None:
        rows = [line.partition("\t")[::2] for line in read_text(config_path).split("\n")]
        config = dict(rows)
        self.report_path, self.working_tree = config["report"], config["working_tree"]
        self.checkout, self.is_audited = config["checkout"], "audit" in config
        self.changed_modules = {value for key, value in rows if key == "module"}
        self.recorded: set[tuple[str, str]] = set()
        self.searching: set[str] = set()
        self.project_libraries = set(self.list_project_libraries())

    def list_project_libraries(self) -> Iterator[str]:
        """Yields the compiled libraries that were installed from a directory of the working tree."""
        for _, _, metadata_directory in list_distributions():
            direct_url = read_direct_url(metadata_directory)
            if '"dir_info"' not in direct_url:
                continue
            from urllib.parse import unquote

            source = unquote(direct_url.partition('"file://')[2].partition('"')[0])
            if source and is_below(os.path.realpath(source), self.working_tree):
                for line in read_text(os.path.join(metadata_directory, "RECORD")).splitlines():
                    name = line.partition(",")[0]
                    if name.endswith(NATIVE_SUFFIXES):
                        yield os.path.realpath(os.path.join(os.path.dirname(metadata_directory), name))

    def record(self, kind: str, path: str) -> None:
        if (kind, path) not in self.recorded:
            self.recorded.add((kind, path))
            append_records(self.report_path, [(kind, path)])

    def is_project_path(self, real_path: str) -> bool:
        """Whether a path is in the working tree, and in neither the checkout nor an environment kept there."""
        if not is_below(real_path, self.working_tree):
            return False
        is_in_checkout = self.checkout != self.working_tree and is_below(real_path, self.checkout)
        return not is_in_checkout and "site-packages" not in real_path[len(self.working_tree) :].split(os.sep)

    def redirect(self, path: str) -> str:
        """The checkout's counterpart of a path in the working tree, if it has one, or else the path."""
        real_path = os.path.realpath(path)
        if self.checkout == self.working_tree or not self.is_project_path(real_path):
            return path
        counterpart = self.checkout + real_path[len(self.working_tree) :]
        return counterpart if os.path.exists(counterpart) and os.path.realpath(counterpart) != real_path else path

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # Another finder may delegate to `sys.meta_path` in turn.
        if name in self.searching:
            return None
        self.searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.searching.discard(name)
        if spec is None or not spec.has_location or spec.origin is None:
            return spec
        origin = self.redirect(spec.origin)
        if origin != spec.origin:
            from importlib.util import spec_from_file_location

            locations = spec.submodule_search_locations
            redirected = None if locations is None else [self.redirect(location) for location in locations]
            spec = spec_from_file_location(name, origin, submodule_search_locations=redirected)
        self.record_import(name, os.path.realpath(origin))
        return spec

    def record_import(self, name: str, origin: str) -> None:
        is_native = origin.endswith(NATIVE_SUFFIXES)
        if is_native and (origin in self.project_libraries or self.is_project_path(origin)):
            self.record("library", origin)
        elif self.is_audited and self.is_project_path(origin):
            self.record("executed", origin)
        module_path = name.replace(".", "/") + ("/__init__.py" if origin.endswith("/__init__.py") else ".py")
        if module_path in self.changed_modules:
            standard_library = os.path.realpath(os.path.dirname(os.__file__))
            if not is_below(origin, standard_library) or "-packages/" in origin:
                self.record("module", origin)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
            kind, paths = "read", [arguments[0]]
        elif event == "exec":
            kind, paths = "executed", [getattr(arguments[0], "co_filename", None)]
        elif event == "ctypes.dlopen":
            kind, paths = "library", [arguments[0]]
        elif event == "subprocess.Popen" and isinstance(arguments[1], (list, tuple)):
            kind, paths = "read", list(arguments[1])
        else:
            return
        for path in paths:
            if isinstance(path, (str, bytes, os.PathLike)):
                try:
                    real_path = os.path.realpath(os.fsdecode(path))
                except (OSError, ValueError):
                    continue  # The audited call reports an invalid path itself.
                if self.is_project_path(real_path) and (self.is_audited or kind == "library"):
                    self.record(kind, real_path)


def install_monitor(config_path: str) -> None:
    monitor = getattr(sys, INSTALLED_MARKER, None)
    if monitor is None:
        monitor = ImportMonitor(config_path)
        setattr(sys, INSTALLED_MARKER, monitor)
        monitor.record("prefix", os.path.realpath(sys.prefix))
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(monitor.audit)
    # An editable install's .pth file may have added a finder or a directory since the first call.
    sys.meta_path[:] = [monitor, *(finder for finder in sys.meta_path if finder is not monitor)]
    sys.path[:] = [monitor.redirect(entry) if os.path.isabs(entry) else entry for entry in sys.path]


def import_shadowed_sitecustomize() -> None:
    """Runs the next `sitecustomize` on the path, which this one hides."""
    own_directory = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != own_directory]
    own_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own_module)


def main() -> None:
    config_path, versions_path = os.environ.get("LOCKSTEP_PROBE_CONFIG"), os.environ.get("LOCKSTEP_PROBE_VERSIONS")
    if config_path and os.path.exists(config_path):
        install_monitor(config_path)
    if versions_path:
        report_versions(versions_path)
    if __name__ == "sitecustomize":
        import_shadowed_sitecustomize()


main()
