"""Loading, failures, threads and processes, the pass, and the command."""

import inspect
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

import syncut

FOR_EVER = 2**62
needs_futhark = pytest.mark.skipif(not shutil.which("futhark"), reason="needs Futhark")


def test_entry_points_have_the_sources_signatures(program):
    assert str(inspect.signature(program.step)) == "(dt: f32, s: *state) -> state"
    assert program.scale(xss=[[2]], factor=3).tolist() == [[6]]
    assert "wipe" in dir(program) and "wipe" in list(program)
    with pytest.raises(AttributeError, match="there is no entry point `stop`; the program has count_up, "):
        program.stop()
    with pytest.raises(syncut.ArgumentError, match="multiple values for argument 'factor'"):
        program.scale(1, factor=3)


@needs_futhark
def test_a_source_gives_its_doc_comments(stored):
    assert (
        syncut.load(stored.with_suffix(".fut"), device="cpu").scale.__doc__
        == "Multiplies each element.\nThe result is a new array."
    )


@needs_futhark
def test_loading_again_gives_the_new_code_of_an_imported_file(tmp_path):
    (tmp_path / "main.fut").write_text('import "lib"\nentry main (x: i32) = x + amount\n')
    programs = []
    for amount in (1, 2):
        (tmp_path / "lib.fut").write_text(f"def amount = {amount}i32\n")
        programs.append(syncut.load(str(tmp_path / "main.fut"), device="cpu"))
    assert [program.main(10) for program in programs] == [11, 12]
    (tmp_path / "lib.fut").write_text("def amount = true\n")
    with pytest.raises(syncut.Error, match="main.fut:2"):
        syncut.load(tmp_path / "main.fut")


def test_what_cannot_be_loaded_says_why(tmp_path, stored, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "cut.fut_gpu").write_text(stored.read_text()[:5000])
    for path, options, message in [
        (stored.with_suffix(".fut"), {}, "there is no `futhark` on PATH. Install"),
        (tmp_path / "none.fut_gpu", {}, "cannot read .*none.fut_gpu"),
        (tmp_path / "cut.fut_gpu", {}, r"cut.fut_gpu:\d+"),
        (stored, {"params": {"size": 1}}, "`size`"),
        (stored, {"device": "no such card"}, "CUDA"),
    ]:
        with pytest.raises(syncut.Error, match=message):
            syncut.load(path, **options)


def test_a_failure_names_its_place_and_spoils_nothing_else(program, stored):
    good = program.pick([5, 6], [1])
    for use in (numpy.asarray, lambda result: result.__dlpack__(), lambda _: syncut.sync(program)):
        with pytest.raises(syncut.Error, match=r"Index \[2\] out of bounds") as caught:
            use(program.pick([5, 6], [2]))
        assert caught.value.file.endswith("python.fut")
        assert "entry pick" in stored.with_suffix(".fut").read_text().splitlines()[caught.value.line - 1]
    assert good.tolist() == [6]


@pytest.mark.parametrize(
    ("entry", "arguments"),
    [("count_up", (FOR_EVER,)), ("shift", (FOR_EVER, [1] * 5000)), ("halve_until", (-1, [1] * 5000))],
)
def test_ctrl_c_interrupts_a_long_loop(program, entry, arguments):
    # A shell has its background jobs ignore the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The signal comes from another thread, which could not run if the call kept the GIL.
    threading.Timer(float(os.environ.get("SYNCUT_TEST_PATIENCE", 0.3)), os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        program[entry](*arguments)
    assert program.halve_until(1, [4, 4]) == 3


def test_a_handler_that_does_not_raise_lets_the_call_go_on(on_cpu):
    calls = []

    def handle(*_):
        calls.append(None)
        if len(calls) == 3:
            raise TimeoutError

    previous = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    try:
        with pytest.raises(TimeoutError):
            on_cpu.count_up(FOR_EVER)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_threads_get_their_own_results_and_failures(program):
    def work(index):
        try:
            return program.pick(range(8), [index])[0]
        except syncut.Error as error:
            return str(error).split()[1]

    indices = list(range(12)) * 20
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, indices)) == [index if index < 8 else f"[{index}]" for index in indices]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_pool_of_processes_takes_entry_points_and_values(on_cpu, method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        states = pool.starmap(on_cpu.step, [(dt, on_cpu.init([1])) for dt in range(4)])
        with pytest.raises(syncut.Error) as caught:
            pool.apply(on_cpu.step, (1, on_cpu.init([])))
    assert [state.cells[0] for state in states] == [1, 2, 3, 4]
    assert caught.value.line > 0


def test_a_test_can_hold_a_budget(stored):
    simulated = syncut.load(stored, device="sim")
    with syncut.counting(simulated) as counts:
        assert simulated.halve_until(1, [2**20]) == 20
    assert (counts.syncs, counts.bytes_to_device) == (1, 4)
    assert not any(sync.loops for sync in syncut.explain(stored).syncs)
    assert [sync.entry for sync in syncut.explain(simulated.halve_until).syncs] == ["halve_until"]


def test_the_pass_says_what_the_command_does(stored):
    def command(*words):
        script = Path(sys.executable).with_name("syncut")
        return subprocess.run([script, *words, stored], capture_output=True, text=True, check=True).stdout

    assert syncut.table(stored) == command("table")
    assert syncut.snapshot(stored) == command("snapshot")
    assert "entry halve_until\n" in syncut.snapshot(stored, "halve_until")
    explanation = syncut.explain(stored, "halve_until")
    assert str(explanation) == command("explain", "-e", "halve_until")
    assert explanation.to_html() == command("explain", "-e", "halve_until", "--format", "html")
    assert explanation._repr_html_().startswith("<iframe") and "<script" not in explanation._repr_html_()
