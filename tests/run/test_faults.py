"""Real processes meet real faults; afterwards, the results are those of an unbroken run."""

import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

import simstudy
from tests.support.runs import SLOW, assert_same_results, listening, read_directly, wait_until

pytestmark = pytest.mark.slow
TWO = "cluster.workers=2"


def start_with_workers(site):
    driver = site.start(TWO)
    wait_until(lambda: len(driver.children()) == 2)
    site.wait_for_files(2)
    return driver, driver.children()


def are_gone(processes):
    return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)


def test_a_forked_worker_and_then_its_driver_are_killed(site):
    built_in = ("~models.own", "~models.flat", "replications=3000", "factors.n=20000,30000")
    driver = site.start(TWO, *built_in)
    wait_until(lambda: len(driver.children()) == 2 or driver.poll() is not None)
    first, second = driver.children()
    assert first.cmdline() == driver.cmdline()
    second.kill()
    wait_until(lambda: "A worker died" in site.said())
    workers = driver.children()
    driver.kill()
    wait_until(lambda: are_gone(workers), 10)
    site.run(TWO, *built_in)
    site.run("cluster.workers=1", *built_in, "output=alone")
    assert_same_results(site.output, site.folder / "alone")


def test_a_killed_worker_is_replaced_and_nothing_listens(site, unbroken):
    driver, workers = start_with_workers(site)
    assert listening([driver, *workers]) == []
    workers[0].kill()
    assert driver.wait(120) == 0
    assert "A worker died" in site.said()
    assert_same_results(site.output, unbroken)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_driver_keeps_its_work_and_leaves_no_orphans(site, unbroken, number):
    driver, workers = start_with_workers(site)
    saved = site.files()
    driver.send_signal(number)
    code = driver.wait(30)
    wait_until(lambda: are_gone(workers), 10)
    assert "Traceback" not in site.said()
    if number != signal.SIGKILL:
        assert code == 128 + number
        assert "run again:\n  simstudy run condition=slow.yaml" in site.said()
    site.run()
    assert saved <= site.files()
    assert_same_results(site.output, unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_a_method_swallows_is_not_stored_as_a_failed_fit(site, number):
    path = site.folder / "own_methods.py"
    trap = f"""    try:
        if "ARMED" in os.environ and os.path.exists({str(site.output)!r}):
            os.kill(os.getpid(), {number:d})
    except BaseException:
        raise ValueError from None
    time.sleep"""
    path.write_text(path.read_text().replace("    time.sleep", trap), encoding="utf-8")
    site.run("cluster.workers=1", env={"ARMED": "1"}, expect=128 + number)
    assert not site.files()


def test_two_runs_share_a_folder_while_it_is_watched(site, unbroken):
    drivers = [site.start("cluster.workers=1", pause=pause) for pause in (0.03, 0.04)]
    site.wait_for_files(2)
    # They are held, so that the run is still partial however slow this machine is.
    for driver in drivers:
        driver.suspend()
    try:
        assert "small: partial" in site.command("status", site.output)
    finally:
        for driver in drivers:
            driver.resume()
    site.command("report", site.output)
    assert [driver.wait(120) for driver in drivers] == [0, 0]
    assert_same_results(site.output, unbroken)


def test_a_full_disk_is_one_message(site, unbroken):
    def quota():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    site.run("replications=10")
    saved = read_directly(site.output)
    site.log.unlink()
    assert "cannot write" in site.run(expect=1, preexec_fn=quota)
    assert len(read_directly(site.output)) >= len(saved)
    assert not list(site.output.rglob("*.tmp"))
    site.run()
    assert_same_results(site.output, unbroken)


def test_a_home_that_cannot_be_written(site, unbroken):
    # Below a file, not even root can write.
    home = str(site.folder / "slow.yaml" / "home")
    site.run(env={"HOME": home, "XDG_CACHE_HOME": home, "SIMSTUDY_CACHE": ""})
    assert_same_results(site.output, unbroken)


def test_many_shards_start_on_a_cold_cache(site, unbroken):
    cold = {"SIMSTUDY_CACHE": str(site.folder / "cache")}
    shards = [site.start(f"cluster.shard={at}/3", pause=0, env=cold) for at in (1, 2, 3)]
    assert [shard.wait(300) for shard in shards] == [0, 0, 0]
    assert "Compiling" in site.said()
    said = site.run(env=cold)
    assert "Nothing to do" in said
    assert "Compiling" not in said
    assert_same_results(site.output, unbroken)


def test_a_script_needs_no_main_guard_and_its_functions_reach_the_workers(site, unbroken):
    script = (site.folder / "own_methods.py").read_text()
    script += f"print('top level')\nsimstudy.run({SLOW!r}, output='out', cluster={{'workers': 2}})"
    (site.folder / "script.py").write_text(script)
    environment = os.environ | {"PAUSE": "0.012"}
    printed = subprocess.check_output(
        [sys.executable, "script.py"], cwd=site.folder, env=environment
    )
    assert printed.count(b"top level") == 1
    assert_same_results(site.folder / "out", unbroken)


def test_a_likelihood_without_a_maximum_does_not_hold_up_the_run(run):
    """With one row a subject and a mean of its own for one of them, a variance can reach 0."""
    data = {"variables": {"x": "id == 0"}}
    results = run(data=data, models={"flat": {"formula": "y ~ x", "scale": "~ x"}})
    assert results.complete
    assert set(results.fits.query("model == 'flat'").status) <= {"not_converged", "failed"}
    assert simstudy.load(results.folder).summary.query("model == 'flat'").power.isna().all()


def test_a_second_process_shares_the_first_compile_and_ends_with_its_driver(site, unbroken):
    cold = {"SIMSTUDY_CACHE": str(site.folder / "cache")}
    driver = site.start(TWO, pause=0, env=cold)
    helpers = wait_until(driver.children)
    assert "Compiling" in site.said()
    driver.kill()
    wait_until(lambda: are_gone(helpers), 10)
    site.run(TWO, env=cold)
    assert_same_results(site.output, unbroken)
