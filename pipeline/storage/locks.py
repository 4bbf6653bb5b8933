"""Let one run at a time use a folder, with nothing for a person to clear after a kill."""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from pipeline.storage.errors import cause_of, reading_from, unreachable
from pipeline.storage.path import StoragePath, is_unique_name, unique_name
from pipeline.storage.retries import is_transient
from tars_model.errors import InputError

LEASE_SECONDS = 30
RENEWALS_PER_LEASE = 10
log = logging.getLogger("tars")


@contextmanager
def exclusive(lock: StoragePath, guarded: object) -> Iterator[Callable[[], None]]:
    """Hold the kernel's lock, which ends with its process, or a lease where the storage has no locks.

    The context gives a function that raises if the lease has lapsed and gone to another run.
    """
    with ExitStack() as held:
        own = None
        try:
            lock.parent.make()
            if not (lock.is_local and _take_lock(lock, guarded, held)):
                own = held.enter_context(_lease(lock, guarded))
        except OSError as error:
            if is_transient(error):
                raise unreachable(guarded, error) from error
            raise InputError(
                f"Cannot write to {guarded}: {cause_of(error)}. Choose a folder that can be written."
            ) from error

        def check() -> None:
            with reading_from(guarded):
                if own and not own.exists():
                    raise _in_use(guarded)

        yield check


def _in_use(guarded: object) -> InputError:
    return InputError(f"Another run is using {guarded}. Wait for it to end, or choose another.")


def _take_lock(lock: StoragePath, guarded: object, held: ExitStack) -> bool:
    """Take the kernel's lock, and return whether the file system has such locks."""
    descriptor = os.open(lock.path, os.O_RDWR | os.O_CREAT, 0o666)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _in_use(guarded) from None
    except OSError:
        return False
    return True


@contextmanager
def _lease(lock: StoragePath, guarded: object) -> Iterator[StoragePath]:
    """Hold a lease. Each run writes a file of its own before it looks for others, so two can never both find none."""
    seconds = float(os.environ.get("TARS_LEASE_SECONDS") or LEASE_SECONDS)
    own = lock.parent / unique_name(f"{lock.name}-")
    released = threading.Event()

    def renew() -> None:
        for renewal in count(1):
            if released.wait(seconds / RENEWALS_PER_LEASE):
                return
            with suppress(OSError):
                if not own.exists():
                    return
                own.write(str(renewal).encode())

    renewing = threading.Thread(target=renew, daemon=True)
    own.write(b"0")
    renewing.start()
    try:
        leases = [entry for entry in lock.parent.entries() if is_unique_name(entry.location.name, f"{lock.name}-")]
        # The time is read from the storage, in whole seconds, since the machines' clocks may differ.
        now = max((lease.modified_ns for lease in leases), default=0)
        for lease in leases:
            if lease.location != own:
                _wait_out(lease.location, seconds + 1 - (now - lease.modified_ns) / 1e9, guarded)
        yield own
    finally:
        released.set()
        renewing.join()
        with suppress(OSError):
            own.delete()


def _wait_out(lease: StoragePath, seconds: float, guarded: object) -> None:
    """Delete another run's lease if it is not renewed within `seconds`, and otherwise raise."""
    deadline = time.monotonic() + seconds
    with suppress(FileNotFoundError):
        seen = lease.read()
        if seconds > 5:
            log.info("Waiting up to %.0f s to see whether the last run on %s is still alive.", seconds, guarded)
        while time.monotonic() < deadline:
            time.sleep(0.5)
            if lease.read() != seen:
                raise _in_use(guarded)
        lease.delete()
    if lease.exists():  # a read can miss a lease just as it is renewed
        raise _in_use(guarded)
