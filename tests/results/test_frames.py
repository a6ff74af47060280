import pandas as pd

from simstudy.results.frames import estimates_table, fits_table
from simstudy.store.layout import INCOMING
from simstudy.store.reader import open_store
from tests.support.stored import manifest, write


def test_tables_keep_gaps_and_have_columns_when_empty(tmp_path):
    study = manifest([({"arm": "x"}, 1)], 9)
    study.write(tmp_path)
    empty = fits_table(study, open_store(tmp_path).blocks())
    assert empty.column_names == ["arm", "replication", "model", "status", "loglik", "reason"]
    write(tmp_path, study, (0, range(6, 8)), (0, range(1, 3)))
    fits = fits_table(study, open_store(tmp_path).blocks()).to_pandas()
    assert fits.replication.tolist() == (-fits.loglik).tolist() == [1, 2, 6, 7]
    estimates = estimates_table(study, open_store(tmp_path).blocks()).to_pandas()
    direct = pd.read_parquet(tmp_path / INCOMING).sort_values("estimate", ignore_index=True)
    pd.testing.assert_frame_equal(estimates, direct[estimates.columns])
