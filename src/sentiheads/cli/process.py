"""Process-wide setup for the commands: error handling, logging, the allocator and threads."""

import ctypes
import io
import logging
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from .._compat import is_disk_full_error
from ..configuration.errors import InvalidInputError

INTERRUPT_EXIT_CODE = 130
KERNEL_CACHE_CAPACITY = 128

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h

_LAUNCHER_VARIABLE = "ACCELERATE_MIXED_PRECISION"


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Exits with a short message for invalid input or a failure of the system. A defect keeps its traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit the terminal's encoding
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(INTERRUPT_EXIT_CODE)
    except Exception as error:
        if is_disk_full_error(error):
            sys.exit(
                "error: No space left on the disk, or a size limit was reached. Free some, and repeat the command."
            )
        if isinstance(error, InvalidInputError | OSError | ModuleNotFoundError):
            sys.exit(f"error: {error}")
        raise


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """For imports, during which a library may swallow `KeyboardInterrupt`, or turn it into another error."""

    def exit_process(*_: object) -> None:
        os.write(2, b"Stopped.\n")
        os._exit(INTERRUPT_EXIT_CODE)

    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_default or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, exit_process)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def print_log_messages(logger_name: str) -> Iterator[None]:
    """Prints the package's warnings, and the information of `logger_name`, in the main process alone."""
    package_logger, logger = logging.getLogger("sentiheads"), logging.getLogger(logger_name)
    handler = logging.StreamHandler(sys.stdout) if os.environ.get("RANK", "0") == "0" else logging.NullHandler()
    level = logger.level
    package_logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        logger.setLevel(level)


def configure_malloc() -> None:
    """Keeps freed memory in the process. Page faults on memory that was returned cost a fifth of a training step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it accepts
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def configure_kernel_caches() -> None:
    """PyTorch keeps oneDNN's kernels for 1,024 shapes in each of two caches, which grow by 300 MB with bfloat16."""
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(KERNEL_CACHE_CAPACITY))


def configure_threads() -> None:
    """The launcher sets OMP_NUM_THREADS=1 when the user names no number. A number that the user names is kept."""
    if _LAUNCHER_VARIABLE not in os.environ or os.environ.get("OMP_NUM_THREADS") != "1":
        return
    try:
        launcher = next(parent for parent in psutil.Process().parents() if _LAUNCHER_VARIABLE not in parent.environ())
        if "OMP_NUM_THREADS" in launcher.environ() or "num_cpu_threads" in " ".join(launcher.cmdline()).replace(
            "-", "_"
        ):
            return
    except (psutil.Error, StopIteration):
        return
    import torch  # not before --help

    cores = psutil.cpu_count(logical=False) or 1
    if hasattr(psutil.Process, "cpu_affinity"):  # not on macOS
        cores = min(cores, len(psutil.Process().cpu_affinity()))
    torch.set_num_threads(max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
