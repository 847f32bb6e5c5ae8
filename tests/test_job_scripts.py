"""Cluster configs and the scripts made from them. Nothing here needs SLURM."""

import json
import os
import shlex
import subprocess
import sys

import dask
import pytest

from ridgedask._cli.commands import identify
from ridgedask._cli.options import as_arguments
from ridgedask._cluster.examples import example_configs
from tests.cli_support import DIM, Project, invoke

AWKWARD = 'it\'s "a" $(touch gotcha) `touch gotcha`; 100%j #&*'


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def scripts(project, config, *more):
    outcome = invoke(
        "submit", *project.arguments(), "--cluster", config, "--dry-run", "--json", *more
    )
    assert outcome.exit_code == 0, outcome.stderr
    return json.loads(outcome.stdout)


@pytest.mark.parametrize("name", ["slurm-local", "slurm-typical", "slurm-large"])
def test_each_example_is_listed_printed_and_usable(project, name):
    assert name in invoke("config").stdout
    config = project.folder / "mine.yaml"
    config.write_text(invoke("config", name).stdout)
    assert config.read_text() == example_configs()[name].read_text()

    outcome = invoke("submit", *project.arguments(), "--cluster", config, "--dry-run")

    assert outcome.stdout.count("#!/usr/bin/env bash") == 2
    assert "--tls-key" in outcome.stdout
    assert not project.store.exists()


def test_an_unknown_example_names_the_known_ones():
    outcome = invoke("config", "../pyproject")
    assert outcome.exit_code == 2
    assert "slurm-typical" in outcome.stderr


def test_site_settings_reach_both_jobs(project):
    config = project.config(
        {"driver": {"walltime": "10:00:00"}},
        queue="short",
        account=1234,
        job_script_prologue=["module load python"],
        job_directives_skip=["--mem"],
        job_extra_directives=["--qos=low"],
    )
    jobs = scripts(project, config)
    for role, walltime in (("driver", "10:00:00"), ("worker", "00:30:00")):
        lines = jobs[role].splitlines()
        assert {"#SBATCH -p short", "#SBATCH -A 1234", "#SBATCH --qos=low"} <= set(lines)
        assert f"#SBATCH -t {walltime}" in lines
        assert "module load python" in lines
        assert "#SBATCH --mem" not in jobs[role]


@pytest.mark.filterwarnings("ignore:.*has been renamed:FutureWarning")
def test_a_sites_older_keys_count_where_their_successors_are_empty(project):
    site = {
        "job-extra": ["--qos=long"],
        "env-extra": ["module load old"],
        "header_skip": ["--mem"],
        "extra": ["--lifetime", "55m"],
        "project": "a b",
    }
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in site.items()}):
        jobs = scripts(project, project.config(worker_extra_args=[]))
        own = scripts(project, project.config(job_script_prologue=["module load new"]))
    for role in ("driver", "worker"):
        lines = {"#SBATCH --qos=long", '#SBATCH -A "a b"', "module load old"}
        assert lines <= set(jobs[role].splitlines())
        assert "#SBATCH --mem" not in jobs[role]
        assert "module load old" not in own[role]
    assert "--lifetime 55m" in jobs["worker"]


@pytest.mark.parametrize(
    "line", ["--nodes=4", "-N4", "-N 1-2", "--ntasks 8", "-w node[1-4]", "--array=1-3", "hetjob"]
)
def test_a_job_that_would_leave_nodes_idle_is_refused(project, line):
    lines = {"job_extra_directives": [line]}
    for role, own, slurm in ("driver", {"driver": lines}, {}), ("worker", {"driver": {}}, lines):
        own["driver"].setdefault("job_extra_directives", [])
        config = project.config(own, **slurm)
        outcome = invoke("submit", *project.arguments(), "--cluster", config, "--dry-run")
        assert outcome.exit_code == 2
        assert f"the {role} job may take several nodes" in outcome.stderr


def test_several_tasks_on_one_node_are_taken(project):
    config = project.config(job_extra_directives=["--ntasks=8", "--nodes=1", "--no-kill"])
    assert "#SBATCH --ntasks=8" in scripts(project, config)["worker"]


def test_workers_count_processes_and_the_limit_is_for_each(project):
    config = project.config(cores=4, processes=4)
    jobs = scripts(project, config, "--workers", 7, "--memory-limit", "2GiB")
    assert jobs["worker_jobs"] == 2
    assert "#SBATCH --mem=8" in jobs["worker"]
    assert "--memory-limit 2.00GiB --nworkers 4" in jobs["worker"]


def test_awkward_paths_stay_text_when_the_scripts_run(tmp_path, monkeypatch):
    project = Project(tmp_path / AWKWARD)
    monkeypatch.chdir(project.folder)
    echo = project.folder / "python"
    echo.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    echo.chmod(0o755)
    config = project.config(python=str(echo), local_directory=f"$NODE_SCRATCH/{AWKWARD}")
    names = [f"{AWKWARD}{j}" for j in range(DIM)]
    jobs = scripts(project, config, "--input-names", ",".join(names))

    def words(script):
        environment = os.environ | {"NODE_SCRATCH": "/a b"}
        done = subprocess.run(
            ["bash", "-c", script], env=environment, capture_output=True, text=True
        )
        return done.stdout.splitlines()

    assert f"/a b/{AWKWARD}" in words(jobs["worker"])
    parsed = identify.make_context("identify", words(jobs["driver"])[3:]).params
    assert (parsed["store"], parsed["input_names"]) == (str(project.store), names)
    assert not list(tmp_path.rglob("gotcha"))


def test_the_driver_gets_every_option_unchanged():
    line = (
        "--dim 2 --store=-s --gradient m:g --output 0 --n-ridges 2 --bounds -1e-300,0.1 1,2"
        " --seed 3 --method pencil --pointwise --no-refine --svd compressed --starts random"
        " --gamma 1.5 --storage float32 --input-names a,b --max-queries 9 --workers 2"
        " --memory-limit 1.5GB"
        " --chunk-size 1MiB --cluster c.yaml --performance-report r.html --json -- -m.py:f"
    )
    given = identify.make_context("identify", shlex.split(line)).params
    again = identify.make_context("identify", as_arguments(identify, given)).params
    assert again == given


@pytest.mark.parametrize(
    ("own", "slurm", "message"),
    [
        ({}, {"waltime": "01:00:00"}, "Did you mean 'walltime'"),
        ({}, {"partition": "short"}, "Did you mean 'queue'"),
        ({}, {"scheduler_options": {"hots": "127.0.0.1"}}, "Did you mean 'host'"),
        ({"worker": 2}, {}, "Did you mean 'workers'"),
        ({"driver": {"memroy": "1GiB"}}, {}, "Did you mean 'memory'"),
        ({}, {"walltime": 5400}, "a time in quotes"),
        ({}, {"cores": 2.0}, "jobqueue.slurm.cores of"),
        ({}, {"death_timeout": True}, "seconds, or a time such as 10 minutes, not True"),
        ({}, {"job_extra_directives": ["--qos=low\n"]}, "one line of text, not '--qos=low\\n'"),
        ({}, {"env_extra": ["module load x"]}, "'env-extra'. Did you mean 'job-script-prologue'"),
        ({"zzz": None}, {}, "It takes workers, tls, requeue, driver."),
        ({}, {"memory": "lots"}, "a size such as"),
        ({}, {"memory": None}, "must give a job's memory"),
        ({}, {"processes": 2}, "2 processes on 1 cores"),
        ({}, {"account": "a\ntouch gotcha"}, "one line of text"),
        ({}, {"job_script_prologue": "module load x"}, "a list of commands"),
        ({}, {"log_directory": "a\\b"}, "backslash"),
        ({}, {"scheduler_options": {"dashboard_address": "0.0.0.0:1"}}, "port on loopback"),
    ],
)
def test_a_wrong_config_is_named(project, own, slurm, message):
    config = project.config(own, **slurm)
    outcome = invoke("submit", *project.arguments(), "--cluster", config, "--dry-run")
    assert outcome.exit_code == 2
    assert message in outcome.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"a: [", "not valid YAML"),
        (b"\xff", "not valid YAML"),
        (b"", "section"),
    ],
)
def test_an_unreadable_config_is_named(project, content, message):
    config = project.folder / "cluster.yaml"
    if content is not None:
        config.write_bytes(content)
    outcome = invoke("identify", *project.arguments(), "--cluster", config)
    assert outcome.exit_code == 2
    assert message in outcome.stderr


@pytest.mark.parametrize("command", ["identify", "submit"])
def test_without_sbatch_nothing_is_started(project, monkeypatch, command):
    monkeypatch.setenv("PATH", str(project.folder))
    outcome = invoke(command, *project.arguments(), "--cluster", project.config())
    assert outcome.exit_code == 1
    assert "no sbatch" in outcome.stderr
    assert not project.store.exists()
    assert shlex.quote(sys.executable) in scripts(project, project.config())["driver"]
