import errno
import os
import subprocess
import sys
import threading
import time

import psutil
import pytest

from onnxship.core import machine, progress
from onnxship.core.child import Child
from onnxship.core.errors import ExportFailed, OutsideFault, TransientFault, explained
from support.prefect_server import wait_for


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_progress_comes_back_and_noise_goes_to_the_log(tmp_path, capfd):
    updates = []
    with progress.listening(updates.append), Child(log=tmp_path / "log") as child:
        child.call("step", progress.report, "half way", 0.5)
        child.call("step", os.write, 1, b"noise")
        assert child.call("step", os.getenv, "ORT_DISABLE_TELEMETRY") == "1"
        assert child.call("step", os.getpgid, 0) == os.getpgid(0)
    assert updates == [progress.Update("", "half way", 0.5)]
    assert (tmp_path / "log").read_text() == "noise" and capfd.readouterr().out == ""


def test_a_crash_can_be_retried(tmp_path):
    with (
        pytest.raises(TransientFault, match=r"export was killed \(Abort"),
        Child(log=tmp_path / "log") as child,
    ):
        child.call("export", os.abort)


def test_an_unexpected_error_is_one_line_with_its_traceback_in_the_log(tmp_path):
    with (
        pytest.raises(ExportFailed, match="export failed with ValueError"),
        Child(log=tmp_path / "log") as child,
    ):
        child.call("export", int, "x")
    assert "Traceback" in (tmp_path / "log").read_text()


def test_a_time_out_stops_native_code_and_what_it_started():
    with pytest.raises(OutsideFault, match="raise --timeout") as stopped, Child() as child:
        pids = [
            child.call("step", os.getpid),
            child.call("step", os.spawnlp, os.P_NOWAIT, "sleep", "sleep", "99"),
        ]
        child.call("step", time.sleep, 99, timeout=0.2)
    assert not isinstance(stopped.value, TransientFault)
    assert wait_for(lambda: all(map(is_gone, pids)))


def test_a_child_does_not_outlive_a_killed_parent():
    code = (
        "import os, time; from onnxship.core.child import Child; child = Child();"
        "print(child.call('', os.getpid), flush=True); child.call('', time.sleep, 999)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
    assert wait_for(lambda: is_gone(pid))


def test_a_full_disk_is_an_outside_fault():
    with pytest.raises(OutsideFault, match="disk filled up during export"), explained("export"):
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("first", "second", "waits"),
    [(False, False, False), (False, True, True), (True, False, True), (True, True, True)],
)
def test_a_benchmark_has_the_machine_alone(first, second, waits, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "LOCKS", tmp_path)
    events = []

    def other_run():
        with progress.listening(lambda update: events.append("waiting")), machine.take_turn(alone=second):
            events.append("running")

    with machine.take_turn(alone=first):
        thread = threading.Thread(target=other_run)
        thread.start()
        wait_for(lambda: events)
        assert events == ["waiting" if waits else "running"]
    thread.join()
    assert events[-1] == "running"


def test_a_run_that_hangs_holds_the_others_up_only_for_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "LOCKS", tmp_path)
    monkeypatch.setattr(machine, "LONGEST_WAIT", 0.1)
    with machine.take_turn(alone=False) as first, machine.take_turn(alone=True) as benchmark:
        assert first and not benchmark


def test_a_run_that_waits_for_the_machine_can_be_cancelled(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "LOCKS", tmp_path)
    cancelled = machine.take_turn(alone=True, meanwhile=lambda: 1 / 0)
    with machine.take_turn(alone=False):
        with pytest.raises(ZeroDivisionError), cancelled:
            pytest.fail("it ran")
        with machine.take_turn(alone=False) as later:
            assert later
