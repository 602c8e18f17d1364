"""Confinement of the calling process: namespaces, then limits, Landlock and seccomp.

Each layer is applied where the kernel offers it, and `confine` says which ones hold. It must
run in a fresh fork, before CUDA or any other library has started a thread.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import resource
import signal
import socket
import struct
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import landlockpy
import seccompy
from landlockpy import AccessFS, Scope
from seccompy import ArgCmp, CmpOp

import warpwright
from warpwright.evaluator.processes.environment import SEARCH_PATHS

_libc = ctypes.CDLL(None, use_errno=True)

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_NET = 0x20000, 0x8000000, 0x10000000, 0x40000000
_MOUNT_PRIVATE_TREE, _MOUNT_BIND_TREE, _MOUNT_READ_ONLY = 0x44000, 0x5000, 0x102F
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 1
_SET_PARENT_DEATH_SIGNAL = 1
_CAPABILITIES_V3 = 0x20080522
_PROFILING_CAPABILITIES = 1 << 21 | 1 << 38  # CAP_SYS_ADMIN, CAP_PERFMON
_LANDLOCK_SCOPES_ABI = 6

_MEMORY_SHARE = 0.6
_MAX_FILE_BYTES = 16 << 30

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_USE = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
_OWN = landlockpy.fs_for_abi(landlockpy.flags.LATEST_ABI) & ~(
    AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK
)
_SYSTEM = (
    *("bin", "sbin", "lib*", "proc", "sys", "nix/store"),
    *(f"usr/{name}" for name in ("bin", "sbin", "lib*", "include", "share", "local")),
    *(f"opt/{name}" for name in ("rocm*", "nvidia", "cuda*")),
    *(f"etc/{name}" for name in ("ld.so.*", "alternatives", "localtime", "passwd", "group")),
)
_DEVICES = ("null", "zero", "random", "urandom", "nvidia*", "dxg", "kfd", "dri")

_REFUSED = (
    *("mount", "umount2", "pivot_root", "chroot", "setns", "unshare", "bpf", "userfaultfd"),
    *("fsopen", "fsmount", "move_mount", "open_tree", "mount_setattr", "open_by_handle_at"),
    *("io_uring_setup", "keyctl", "add_key", "request_key", "ioprio_set"),
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
)
_REFUSED_WITHOUT_INSTRUMENTS = (
    *("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd"),
    "perf_event_open",
)
# Compilers and build tools call these and stop if they fail, so they succeed and do nothing.
# Staying in its process group is what lets the keeper end everything that a child started.
_IGNORED = (
    *("setsid", "setpgid", "chmod", "fchmod", "fchmodat", "fchmodat2"),
    *("chown", "fchown", "lchown", "fchownat"),
)
_ONLY_ON_ITSELF = ("prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setattr")
_SIGNALS = ("kill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")


def confine(
    writable: Iterable[Path], readable: Iterable[Path], instrumented: bool = False
) -> dict[str, bool]:
    """Give up everything but the runtime and the named paths; return which layers hold.

    An `instrumented` process may run a profiler or sanitizer: it keeps a private loopback, the
    right to trace its own children and, if it had it, the right to read hardware counters.
    """
    isolated = _enter_namespaces(keep_user=instrumented and os.geteuid() == 0)
    shared_memory = [Path("/dev/shm")] if isolated and _mount_private_shm() else []
    if isolated and instrumented:
        _raise_loopback()
    # CUDA names its threads, and fails if it cannot. A tool's child has a number not yet known.
    threads = Path("/proc" if isolated and instrumented and _seal_proc() else "/proc/self/task")
    _limit_resources()
    _keep_capabilities(_PROFILING_CAPABILITIES if instrumented else 0)
    landlock = _restrict_files([*writable, *shared_memory], readable, threads, isolated)
    scoped = landlock >= _LANDLOCK_SCOPES_ABI
    filtered = _filter_syscalls(instrumented, loopback=isolated and instrumented, scoped=scoped)
    _libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    return {
        "network": isolated or filtered,
        "files": landlock > 0,
        "signals": scoped or filtered,
        "syscalls": filtered,
        "keys": landlock > 0,  # without it, a process could read its owner's through /proc
        "limits": True,
    }


def _enter_namespaces(keep_user: bool) -> bool:
    user, group = os.geteuid(), os.getegid()
    spaces = _NEW_NET | _NEW_IPC | _NEW_MOUNTS
    if keep_user or _libc.unshare(spaces | _NEW_USER) != 0:
        return bool(_libc.unshare(spaces) == 0)
    with contextlib.suppress(OSError):
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return True


def _mount_private_shm() -> bool:
    return bool(
        _libc.mount(None, b"/", None, _MOUNT_PRIVATE_TREE, None) == 0
        and _libc.mount(b"tmpfs", b"/dev/shm", b"tmpfs", 0, b"size=1g") == 0
    )


def _seal_proc() -> bool:
    """Make all of /proc read-only, but for the folders of processes."""
    entries = (path for path in Path("/proc").iterdir() if not path.name.isdigit())
    return all(
        _libc.mount(bytes(path), bytes(path), None, _MOUNT_BIND_TREE, None) == 0
        and _libc.mount(None, bytes(path), None, _MOUNT_READ_ONLY, None) == 0
        for path in entries
        if not path.is_symlink()
    )


def _raise_loopback() -> None:
    with contextlib.suppress(OSError), socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))


def _limit_resources() -> None:
    memory = int(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * _MEMORY_SHARE)
    for kind, wanted in (
        (resource.RLIMIT_DATA, memory),
        (resource.RLIMIT_FSIZE, _MAX_FILE_BYTES),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(kind)[1]
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (limit, limit))
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _keep_capabilities(kept: int) -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0)
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted, inheritable; low words, then high
    _libc.capget(header, sets)
    for index in range(6):
        sets[index] &= kept >> (32 * (index // 3))
    _libc.capset(header, sets)


def _restrict_files(
    writable: Iterable[Path], readable: Iterable[Path], threads: Path, loopback: bool
) -> int:
    """Apply Landlock, and return its version: 0 where the kernel has none."""
    try:
        version = landlockpy.abi_version()
    except landlockpy.LandlockError:
        return 0
    if not version:
        return 0
    devices = [path for name in _DEVICES for path in Path("/dev").glob(name)]
    grants = [
        *((path, _READ) for path in (*_runtime_paths(), *readable)),
        *((Path(entry), AccessFS.READ_DIR) for entry in sys.path if entry),
        *((path, _USE | AccessFS.READ_DIR) for path in devices),
        (threads, _USE),
        *((path, _OWN) for path in writable),
    ]
    network = landlockpy.AccessNet.NONE if loopback else None
    scopes = Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
    with landlockpy.Ruleset(handled_net=network, scoped=scopes) as rules:
        for path, access in grants:
            with contextlib.suppress(OSError):
                rules.allow_path(
                    path, access if path.is_dir() else access & (_USE | AccessFS.EXECUTE)
                )
        rules.restrict()
    return version


def _runtime_paths() -> Iterator[Path]:
    """The system's libraries and compilers, and Python's; of a project's folder, only its code."""
    for pattern in _SYSTEM:
        yield from Path("/").glob(pattern)
    for prefix in {sys.prefix, sys.base_prefix} - {"/", "/usr"}:
        yield Path(prefix)
    yield Path(warpwright.__file__).parent
    for name in SEARCH_PATHS:
        yield from (Path(entry) for entry in os.environ.get(name, "").split(":") if entry)
    for folder in (Path(entry) for entry in sys.path if entry):
        if folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info")):
            yield folder
        else:
            yield from folder.glob("*.py")
            yield from (marker.parent for marker in folder.glob("*/__init__.py"))


def _filter_syscalls(instrumented: bool, loopback: bool, scoped: bool) -> bool:
    not_itself = [ArgCmp(0, CmpOp.NE, 0), ArgCmp(0, CmpOp.NE, os.getpid())]
    refused = _REFUSED if instrumented and loopback else _REFUSED + _REFUSED_WITHOUT_INSTRUMENTS
    rules: list[tuple[str, int, list[ArgCmp] | None]] = [
        *(("setpriority", errno.EPERM, [ArgCmp(place, CmpOp.NE, 0)]) for place in (0, 1)),
        *((name, errno.EPERM, None) for name in refused),
        *((name, 0, None) for name in _IGNORED),
        *((name, errno.EPERM, not_itself) for name in _ONLY_ON_ITSELF),
    ]
    if not loopback:
        rules.append(("connect", errno.ENOENT, None))  # CUDA looks for daemons, and may find none
        rules.append(("socket", errno.EACCES, [ArgCmp(0, CmpOp.NE, socket.AF_UNIX)]))
    if not scoped:
        rules += [(name, errno.EPERM, not_itself) for name in _SIGNALS]
        rules += [(name, errno.EPERM, None) for name in ("tkill", "pidfd_send_signal")]
    try:
        syscalls = seccompy.Filter(default=seccompy.Action.ALLOW)
        for name, number, arguments in rules:
            with contextlib.suppress(ValueError):  # not every architecture has every call
                syscalls.errno(name, number, args=arguments)
        syscalls.load()
    except seccompy.SeccompError:
        return False
    return True
