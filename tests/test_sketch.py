"""One output from a sketch of its Hessians."""

import pytest
from support import worst_error

from ridgedask import RidgeDaskError, identify, random_network

NET = random_network(80)


def hessians(result):
    return result.stages["hessians"]["gradient_queries"] + result.stages["hessians"]["queries"]


@pytest.fixture(scope="module")
def whole():
    return identify(NET, 80, gradient=NET.gradient, sketch=False)


def test_the_sketch_is_chosen_where_it_is_cheaper_and_is_as_exact(whole):
    sketched = identify(NET, 80, gradient=NET.gradient)
    assert hessians(sketched) < hessians(whole) / 2
    for result in (sketched, whole):
        assert result.verified
        assert worst_error(result, NET) < 1e-11


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"refine": False}, {"gamma": 2.0}, {"starts": "random"}])
def test_the_papers_options_imply_whole_hessians(whole, options):
    assert hessians(identify(NET, 80, gradient=NET.gradient, **options)) == hessians(whole)


@pytest.mark.parametrize("m", [20, 50])
@pytest.mark.slow
def test_a_sketch_of_a_given_size_from_values(m):
    network = random_network(m, 24)
    result = identify(network, 24, radius=4, sketch=10)
    assert result.verified, result.reason
    assert worst_error(result, network) < 1e-9


def test_a_sketch_that_is_too_small_says_so():
    result = identify(random_network(50, 24), 24, radius=4, sketch=4)
    assert not result.verified
    assert "sketch is too small" in result.reason


@pytest.mark.parametrize(
    "options", [{"sketch": -3}, {"sketch": "big"}, {"sketch": 8, "refine": False}]
)
def test_a_sketch_that_makes_no_sense_is_refused(options):
    with pytest.raises(RidgeDaskError, match="sketch"):
        identify(NET, 80, **options)
