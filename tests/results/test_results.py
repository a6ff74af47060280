import pandas as pd
import pytest

from simstudy.results.load import load
from simstudy.store.layout import INCOMING
from tests.support.stored import manifest, write


@pytest.mark.filterwarnings("ignore:these results are partial")
def test_frames_keep_gaps_and_have_columns_when_empty(tmp_path):
    study = manifest([({"arm": "x"}, 1)], 9)
    study.write(tmp_path)
    empty = load(tmp_path).fits
    assert list(empty) == ["arm", "replication", "model", "status", "loglik", "reason"]
    write(tmp_path, study, (0, range(6, 8)), (0, range(1, 3)))
    results = load(tmp_path)
    assert results.fits.replication.tolist() == (-results.fits.loglik).tolist() == [1, 2, 6, 7]
    direct = pd.read_parquet(tmp_path / INCOMING).sort_values("estimate", ignore_index=True)
    pd.testing.assert_frame_equal(results.estimates, direct[results.estimates.columns])
