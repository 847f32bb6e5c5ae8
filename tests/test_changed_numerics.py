"""A store resumes in a release whose constants differ, and a finished result stays meanwhile."""

import shutil

import pytest
from support import Spy, contents, worst_error

import ridgedask
from ridgedask import identify, random_network
from ridgedask._decomposition import search
from ridgedask._methods.subspace import hessian_space
from ridgedask._profiles import affine, dual_steps
from ridgedask._refinement import direction_errors, mixed_differences
from ridgedask._sampling.steps import Probe
from ridgedask._verdict import judge

NET = random_network(5, 8)
BALANCE = Probe._balance
CHANGES = {
    "test points": [(judge, "N_UNIFORM", 200)],
    "test steps": [(direction_errors, "_ACROSS", 0.3)],
    "affine points": [(affine, "N_OFFSET", 32)],
    "profile points": [(dual_steps, "_FIRST_LEVEL", 50)],
    "refinement points": [(mixed_differences, "_BASE", 0.4)],
    "steps": [(Probe, "_balance", lambda *arguments: 1.3 * BALANCE(*arguments))],
    "fewer Hessians": [(hessian_space, "n_hessians", lambda m, rough: m + 4)],
    "more Hessians": [(hessian_space, "n_hessians", lambda m, rough: m + 12)],
    "starts": [(search, "_FEWEST_STARTS", 12), (hessian_space, "_BEFORE_REFINEMENT", 1e-5)],
}


def go(f, store):
    return identify(f, 8, radius=2, threads=1, store=store, chunk_size=400)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """A finished run, and runs that were interrupted in the middle of two stages."""
    folder = tmp_path_factory.mktemp("stores")
    spent = {name: books["queries"] for name, books in go(NET, folder / "done").stages.items()}
    before = spent["probe"] + spent["gradients"]
    for stage, stop in (("hessians", 0.7 * spent["hessians"]), ("refine", spent["hessians"] + 300)):
        with pytest.raises(KeyboardInterrupt):
            go(Spy(NET, stop_after=before + stop), folder / stage)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["hessians", "refine", "done"])
@pytest.mark.parametrize("change", CHANGES)
def test_stale_work_is_redone_and_the_hessians_are_kept(
    stores, stage, change, tmp_path, monkeypatch
):
    store = shutil.copytree(stores / stage, tmp_path / "run")
    paid = contents(store / "samples/hessians0-0-11")
    for owner, name, value in CHANGES[change]:
        monkeypatch.setattr(owner, name, value)
    result = go(NET, store)
    assert result.verified, result.reason
    assert worst_error(result, NET) < 1e-10
    assert len(paid) > 1
    assert paid.items() <= contents(store / "samples/hessians0-0-11").items()
    assert not list(store.glob("samples/hessians[1-9]*"))
    assert ridgedask.load(store).reason == result.reason


def test_stale_queries_stay_on_the_books(stores, tmp_path, monkeypatch):
    store, f = shutil.copytree(stores / "done", tmp_path / "run"), Spy(NET)
    before = ridgedask.load(store).n_queries
    monkeypatch.setattr(affine, "N_OFFSET", 32)
    result = go(f, store)
    again = 9 + result.stages["verdict"]["queries"]
    assert result.n_queries == before + f.count - again > before


@pytest.mark.parametrize("stop", [KeyboardInterrupt, ValueError])
def test_a_result_stays_until_a_new_one_replaces_it(stores, stop, tmp_path, monkeypatch):
    store = shutil.copytree(stores / "done", tmp_path / "run")
    old, files = ridgedask.load(store), contents(store / "outcome")
    monkeypatch.setattr(dual_steps, "_FIRST_LEVEL", 50)
    for _ in range(2):
        with pytest.raises((KeyboardInterrupt, ridgedask.RidgeDaskError)):
            go(Spy(NET, stop_after=20, stop=stop), store)
        kept = ridgedask.load(store)
        assert (kept.verified, kept.reason, kept.stages) == (True, old.reason, old.stages)
        assert contents(store / "outcome") == files
    assert go(NET, store).n_queries == ridgedask.load(store).n_queries > old.n_queries


def test_a_run_killed_between_two_results_has_the_new_one(stores, tmp_path):
    store = shutil.copytree(stores / "done", tmp_path / "run")
    (store / "outcome").rename(store / "work/outcome")
    assert ridgedask.load(store).verified
    assert go(NET, store).verified
    assert (store / "outcome/model").is_dir()
