from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tallyveil.planning.split import allocate
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import Randomness, fresh_key, simulation_key
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study


def measure(example, seed=0, people=True):
    study = load_study(example)
    truth = read_records(study).truth * int(people)
    return study, NoisyMeasurements(truth, study.schema, allocate(study), simulation_key(seed))


def read_all(study, noisy):
    levels = map(study.tree.nodes, range(len(study.tree.levels)))
    return np.hstack([noisy.read(nodes, np.arange(noisy.queries.size)) for nodes in levels])


def test_a_word_is_half_the_encryption_of_its_address():
    key = simulation_key(0)
    block = (7 // 2).to_bytes(4, "little") + (2).to_bytes(4, "little") + (2**40).to_bytes(8, "little")
    encrypted = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(block)
    stream = Randomness(key).stream(7, 2**40)
    assert [next(stream) for _ in range(3)][2] == int.from_bytes(encrypted[8:], "little")


def test_no_two_addresses_share_bits():
    randomness = Randomness(simulation_key(0))
    queries = np.array([0, 1, 2, 3, 2**31, 2**32, 2**32 + 1])
    ranges = (range(40), range(2**31, 2**31 + 40), range(2**32 - 40, 2**32))
    words = np.concatenate([randomness.words(nodes, queries, range(4)).ravel() for nodes in ranges])
    halves = words.view(np.uint32)
    assert len(np.unique(halves)) == len(halves) == 2 * 3 * 40 * 7 * 4


def test_noise_differs_everywhere_even_where_codes_repeat_under_different_parents(example):
    study, noisy = measure(example.edit("study.toml", "rho = 0.5", "rho = 1e-17"), people=False)
    assert study.areas["ward"].n_unique() < len(study.tree.nodes(2))
    noise = read_all(study, noisy)[:, 1:]
    assert len(np.unique(np.abs(noise))) == noise.size == 10 * (1 + 4 + 16)


@pytest.mark.parametrize("rho", ["0.5", "1e-9"])
def test_an_answer_is_the_same_however_it_is_read(example, rho):
    study, noisy = measure(example.edit("study.toml", "0.5", rho))
    everything = read_all(study, noisy)
    rng = np.random.default_rng(0)
    for start in range(study.tree.size):
        end = study.tree.nodes(study.tree.depth_of(start)).stop
        stop, queries = rng.integers(start, end) + 1, rng.permutation(noisy.queries.size)[:7]
        assert np.array_equal(noisy.read(range(start, stop), queries), everything[queries, start:stop])


def test_a_part_gives_the_answers_of_the_whole_or_none(example):
    study, noisy = measure(example)
    west, queries = range(3, 5), np.arange(noisy.queries.size)
    part, tree = noisy.part(west), study.tree.part(west)
    answers = np.hstack([part.read(tree.nodes(depth), queries) for depth in (1, 2, 3)])
    assert np.array_equal(answers, read_all(study, noisy)[:, [2, 5, 9, 10]])
    with pytest.raises(AssertionError, match="reaches beyond"):
        part.read(range(1), queries)


def test_a_table_with_no_budget_shows_nothing(example):
    example.unplanned().append("study.toml", "[measure.town]\nshare = 1\ntables = { sex = 1 }\n")
    example.append("study.toml", "[measure.block]\nshare = 1\ntables = { age = 1 }\n")
    study, noisy = measure(example.without_noise())
    nodes, queries = range(study.tree.size), np.arange(noisy.queries.size)
    answers, measured = read_all(study, noisy), np.isfinite(noisy.variances(nodes))
    assert not answers[~measured[noisy.queries.grouping_of(queries)]].any()
    assert answers[:2, 1:3].tolist() == [[25, 20], [55, 0]]


def test_shares_that_do_not_sum_to_the_budget_on_some_path_are_refused(example):
    allocation = allocate(load_study(example))
    dearer = tuple(share + Fraction(1, 10**30) for share in allocation.profiles[-1])
    profile_of_node = allocation.profile_of_node.copy()
    profile_of_node[-1] = len(allocation.profiles)
    with pytest.raises(AssertionError, match="do not sum"):
        replace(allocation, profiles=(*allocation.profiles, dearer), profile_of_node=profile_of_node)


def test_keys_are_fresh_and_long(monkeypatch):
    monkeypatch.undo()  # the seeded keys of the other tests
    assert len(fresh_key()) == 32
    assert fresh_key() != fresh_key()
