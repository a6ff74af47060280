import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from simstudy.errors import InputError
from simstudy.infer.outcome import MEASURES
from simstudy.store.columns import Rows
from simstudy.store.files import write_file
from simstudy.store.layout import INCOMING
from simstudy.store.reader import WINDOW, open_store
from simstudy.store.spans import union, without
from tests.support.stored import manifest, outcome, write


def test_spans_agree_with_sets():
    random = np.random.default_rng(1)
    for _ in range(300):
        first, *others = (range(*ends) for ends in random.integers(0, 20, (4, 2)).tolist())
        taken = {number for span in others for number in span}
        assert [n for span in union(others) for n in span] == sorted(taken)
        assert [n for span in without(first, others) for n in span] == sorted(set(first) - taken)


def test_blocks_do_not_depend_on_how_the_files_were_cut(tmp_path):
    count = WINDOW + 500
    study = manifest([({"n": 1}, 1)], count)
    study.write(tmp_path)
    middle = range(3, WINDOW * 3 // 4)
    for span in (range(WINDOW // 2, count + 90), range(7), middle, middle):
        write(tmp_path, study, (0, span))
    store = open_store(tmp_path)
    assert store.done() == [{"m": count}]
    windows = [range(WINDOW), range(WINDOW, count)]
    for (_, block), window in zip(store.blocks(), windows, strict=True):
        (numbers, found), expected = block["m"], outcome(1, window)
        assert numbers.tolist() == list(window)
        for field in (*MEASURES, "status", "loglik"):
            np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))
        assert [found.reasons[code] for code in found.reason[:3]] == ["", "née", ""]


def test_other_readers_see_plain_types_and_nulls(tmp_path):
    study = manifest([({"n": 5, "d": 0.0, "on": True, "arm": "<é>"}, 1)], 3)
    table = pq.read_table(write(tmp_path, study, (0, range(3))).path)
    kinds = [str(kind) for kind in table.schema.types[:7]]
    assert kinds == ["int64", "double", "bool", "string", "int64", "string", "string"]
    assert table["p"].null_count == 2
    row = table.to_pylist()[3]
    assert row == {
        "n": 5,
        "d": 0.0,
        "on": True,
        "arm": "<é>",
        "replication": 1,
        "model": "m",
        "term": "b",
        **{name: 1000001.1 + step % 5 for step, name in enumerate(MEASURES)},
        "status": "boundary",
        "reason": "née",
        "loglik": -1.0,
    }


def test_terms_may_differ_between_batches(tmp_path):
    study = manifest([({}, 0)], 3)
    study.write(tmp_path)
    batches = enumerate([("b",), ("b",), ("a", "b")])
    slot = study.slots[0]["m"]
    write_file(tmp_path / INCOMING, [Rows(slot, n, outcome(0, [n], terms)) for n, terms in batches])
    found = open_store(tmp_path).read(0, range(3))["m"].outcome
    assert found.terms == ("b", "a")
    np.testing.assert_array_equal(found.estimate, [[0, np.nan], [1, np.nan], [2.1, 2]])
    assert found.status.tolist() == [0, 1, 2]


def test_any_changed_byte_or_cut_is_noticed(tmp_path):
    study = manifest([({"n": 1}, 1)], 4)
    study.write(tmp_path)
    path = write(tmp_path, study, (0, range(4))).path
    whole = path.read_bytes()
    for at in range(0, len(whole), 13):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            path.write_bytes(content)
            store = open_store(tmp_path)
            assert (store.done(), store.catalog.damaged) == ([{"m": 0}], [path])


def test_a_reader_follows_a_file_that_moves(tmp_path):
    study = manifest([({}, 1)], 4)
    study.write(tmp_path)
    write(tmp_path, study, (0, range(4)))
    store = open_store(tmp_path)
    (tmp_path / INCOMING).rename(tmp_path / "estimates")
    assert store.read(0, range(4))["m"].replications.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "not a results folder"), ("{", "damaged"), (json.dumps({"format": 9}), "format 9")],
)
def test_what_is_no_results_folder_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "study.json").write_text(text)
    with pytest.raises(InputError, match=message):
        open_store(tmp_path)
