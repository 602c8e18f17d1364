"""Where a batch's files come from: an upload, or this machine's disk."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath, PureWindowsPath

from warpwright.contract.errors import InputError
from warpwright.contract.record import digest
from warpwright.contract.request import RunRequest
from warpwright.contract.text import decode
from warpwright.delivery.formats import Keep, find_task, keep_in_home, read_from
from warpwright.delivery.formats.shelf import Disk, beside

LISTINGS = (".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".csv", ".tsv")
FORMATS = "A batch is task files (.py), or one .json, .jsonl, .yaml or .csv file."
_IN_A_FOLDER = ("definition.json", "task.yml")
_ROOT = PurePath("/")


class Files(ABC):
    """A `Shelf`, and the names by which a batch's rows reach it."""

    def __init__(self, folder: PurePath, keep: Keep) -> None:
        self._folder, self._keep = folder, keep

    @abstractmethod
    def holds(self, path: PurePath) -> bool: ...

    @abstractmethod
    def fetch(self, path: PurePath) -> bytes: ...

    @abstractmethod
    def listing(self) -> str | None:
        """The file that lists the rows. Without one, each of `tasks` is a row."""

    @abstractmethod
    def tasks(self) -> list[str]: ...

    def expect(self, names: Iterable[str]) -> None:  # noqa: B027 - only an upload needs to know
        """Hear of every file that the rows name, before any is read."""

    def read(self, name: str) -> bytes:
        return self.fetch(self._locate(name))

    def source(self, name: str) -> str:
        text = decode(self.read(name), name)
        if not text.strip():
            raise InputError(f"{name} is empty.", "Check that it was saved.")
        return text

    def benchmark_task(self, name: str) -> RunRequest | None:
        return read_from(self, self._locate(name), self._keep)

    def _locate(self, name: str) -> PurePath:
        if "\0" in name or any(len(part.encode()) > 255 for part in PureWindowsPath(name).parts):
            raise InputError(f"{name[:60]!r} is not the name of a file.")
        return beside(self._folder, name)


class Upload(Files):
    """Files by the paths that they were sent under. Rows can name these and nothing else."""

    def __init__(self, contents: Mapping[str, bytes], keep: Keep) -> None:
        super().__init__(_ROOT, keep)
        self._contents = {beside(_ROOT, name): content for name, content in contents.items()}
        self._fetched: set[PurePath] = set()
        self._named: Counter[str] = Counter()
        self._benchmarks = [path for path in self._contents if find_task(self, path) == path]
        self._others = self._unclaimed()

    def holds(self, path: PurePath) -> bool:
        return path in self._contents

    def fetch(self, path: PurePath) -> bytes:
        if path not in self._contents:
            cause = f"{_shown(path)} was not sent with the batch."
            raise InputError(cause, "Send it too, or its source.")
        self._fetched.add(path)
        return self._contents[path]

    def listing(self) -> str | None:
        """From here on, names are read from its folder."""
        listings = [path for path in self._others if suffix(path.name) in LISTINGS]
        if len(listings) > 1:
            both = " and ".join(map(_shown, listings[:2]))
            raise InputError(f"{both} are both batch files.", FORMATS)
        if not listings:
            return None
        self._folder = listings[0].parent
        return listings[0].name

    def tasks(self) -> list[str]:
        plain = (path for path in self._others if path.suffix != ".safetensors")
        names = [*map(_python_file, map(_shown, plain)), *map(_benchmark_name, self._benchmarks)]
        return sorted(names, key=_natural_order)

    def expect(self, names: Iterable[str]) -> None:
        self._named = Counter(path.name for path in {beside(self._folder, n) for n in names})

    def _locate(self, name: str) -> PurePath:
        """A browser sends no folders, so a path also finds the file of its last part."""
        path = super()._locate(name)
        bare = _ROOT / path.name
        if self.holds(path) or not self.holds(bare):
            return path
        if self._named[path.name] > 1:
            raise InputError(
                f"{name} was not sent, and the {path.name} that was could be another row's.",
                "Check the path, or give the files different names.",
            )
        return bare

    def _unclaimed(self) -> list[PurePath]:
        """Those that are no part of a benchmark's task, as its workloads are."""
        self._fetched = set(self._benchmarks)
        for path in self._benchmarks:
            with suppress(InputError):
                read_from(self, path, digest)
        problems = {path.parent for path in self._benchmarks if path.name == "task.yml"}
        return [
            path
            for path in self._contents
            if path not in self._fetched and not (path.suffix == ".py" and path.parent in problems)
        ]


class DiskFiles(Files):
    """A batch file, a task, or a folder of tasks."""

    def __init__(self, path: Path, keep: Keep = keep_in_home) -> None:
        if not path.exists():
            raise InputError(f"{path} does not exist.", "Check the path.")
        self._path = Path(beside(Path.cwd(), str(path)))
        self.fetched: dict[str, bytes] = {}
        """Every file that has been read, by its full path."""
        self._is_folder = path.is_dir() and not find_task(Disk(), self._path)
        super().__init__(self._path if self._is_folder else self._path.parent, keep)

    def holds(self, path: PurePath) -> bool:
        return Disk().holds(path)

    def fetch(self, path: PurePath) -> bytes:
        if path.as_posix() not in self.fetched:
            self.fetched[path.as_posix()] = Disk().fetch(path)
        return self.fetched[path.as_posix()]

    def listing(self) -> str | None:
        path = self._path
        is_listing = path.is_file() and suffix(path.name) in LISTINGS
        return path.name if is_listing and not find_task(Disk(), path) else None

    def tasks(self) -> list[str]:
        if not self._is_folder:
            name = self._path.name
            return [name if find_task(Disk(), self._path) else _python_file(name)]
        paths = self._path.glob("[!._]*")
        names = [p.name for p in paths if p.suffix == ".py" or find_task(Disk(), p)]
        if not names:
            raise InputError(f"The folder {self._path} holds no task file.", FORMATS)
        return sorted(names, key=_natural_order)


def suffix(name: str) -> str:
    return PureWindowsPath(name).suffix.lower()


def _shown(path: PurePath) -> str:
    return path.as_posix().lstrip("/")


def _benchmark_name(path: PurePath) -> str:
    """A problem goes by its folder's name, if it was sent with one."""
    return (_shown(path.parent) if path.name in _IN_A_FOLDER else "") or _shown(path)


def _python_file(name: str) -> str:
    if suffix(name) != ".py":
        raise InputError(f"{name}: This kind of file is not read.", FORMATS)
    return name


def _natural_order(name: str) -> str:
    """2_relu.py comes before 10_gelu.py."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
