"""What the folder of a run and that of a comparison have in common."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path

import filelock

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import InputError, naming, some
from d3gu_ext.data.tree import subfolders, visible
from d3gu_ext.runs.files import make_folder, require_writable

_LOCK = ".lock"


def is_run_folder(path: Path) -> bool:
    return (path / "run.json").is_file()


class OutFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    def inside(self, name: str) -> Path:
        """The path of one of its files. The folder may be someone else's, so no link may lead out of it."""
        path = self.path
        for part in name.split("/"):
            path /= part
            if path.is_symlink() and not (path.exists() and path.resolve().is_relative_to(self.path.resolve())):
                raise InputError(f"{path} is a link that leads out of {self.path}; put what it stands for in its place")
        return path

    def lock(self) -> AbstractContextManager[None]:
        """Keeps other commands from writing. The system lets go of it when its holder is killed."""

        def acquire() -> AbstractContextManager[object]:
            make_folder(self.path)
            require_writable(self.path / _LOCK)
            with naming(file := self.inside(_LOCK)), suppress(filelock.Timeout):
                return filelock.FileLock(file).acquire(blocking=False)
            raise InputError(f"another command is running in {self.path}; try again when it has ended")

        return ranks.held_by_first(acquire)

    @ranks.first_only
    def require_free(self) -> None:
        """Raises what `lock` would, but makes no folder."""
        require_writable(self.path / _LOCK)
        if (self.path / _LOCK).exists():
            with self.lock():
                pass

    def require_empty(self, kind: str) -> None:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; --out takes a folder")
        if self.path.exists() and (names := [entry.name for entry in visible(self.path)]):
            raise InputError(f"{self.path} is not {kind}, and holds {some(names, 3)}; choose another --out")

    def is_for_runs(self, path: Path) -> bool:
        """Whether `path` holds only runs, or is yet to hold this one. In a data folder, it is then no domain."""
        if is_run_folder(path) or (path / _LOCK).exists():
            return True
        if inner := subfolders(path):
            return all(map(self.is_for_runs, inner))
        return self.path.resolve().is_relative_to(path.resolve()) and not visible(path)
