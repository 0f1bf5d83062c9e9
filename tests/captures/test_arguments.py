import pickle
import random
from itertools import combinations

import numpy as np

from kernyard.runtime.arguments import Arguments
from kernyard.runtime.overlaps import overlapping
from kernyard.runtime.walking import leaves
from kernyard.signature.model import Parameter, PointerType, Signature, Void


def test_ranges_are_grouped_exactly_when_a_chain_of_overlaps_joins_them():
    generator = random.Random(0)
    for _ in range(300):
        ranges = [(start, start + generator.randrange(6)) for start in generator.choices(range(30), k=8)]
        joined = {i: {i} for i in range(8)}
        for a, b in combinations(range(8), 2):
            if set(range(*ranges[a])) & set(range(*ranges[b])):
                joined.update(dict.fromkeys(both := joined[a] | joined[b], both))
        groups = list(overlapping(range(8), ranges.__getitem__))
        assert sorted(map(sorted, groups)) == sorted(map(list, {tuple(sorted(x)) for x in joined.values()}))


def test_a_copy_keeps_contents_overlaps_order_and_alignment_and_shares_nothing():
    generator, pointer = random.Random(0), PointerType(Void(), False, 8)
    signature = Signature("f", Void(), tuple(Parameter(name, pointer) for name in "abcd"), "")
    for _ in range(100):
        line = np.arange(40, dtype=np.int16)
        parts = [line[generator.randrange(30) :][: 2 * generator.randrange(5)] for _ in range(4)]
        given = dict(
            zip("abcd", [x.reshape(2, -1).T if generator.random() < 0.5 else x for x in parts], strict=True)
        )
        copy = pickle.loads(pickle.dumps(Arguments.of(signature, given))).copy(generator.choice([0, 64]))
        made = copy.resolved()
        for name, array in given.items():
            assert made[name].tolist() == array.tolist() and not np.shares_memory(made[name], line)
            assert not array.size or made[name].tobytes("A") == array.tobytes("A")
            assert not array.size or made[name].ctypes.data % 64 == array.ctypes.data % 64
        for a, b in combinations("abcd", 2):
            assert np.shares_memory(made[a], made[b]) == np.shares_memory(given[a], given[b])
        assert list(copy.overruns()) == []


def test_paths_are_written_as_in_c():
    assert leaves({"rows": [1, (2,)], "state": {"taps": 3}}) == {
        "rows[0]": 1,
        "rows[1][0]": 2,
        "state.taps": 3,
    }
