import pytest

from pcfgspn import InputError
from pcfgspn.expression.formats.uai import read_uai

HEAD = "BAYES\n2\n2 2\n2\n1 0\n2 0 1\n2\n0.2 0.8\n4\n"


def test_a_table_in_another_order_is_rejected():
    with pytest.raises(InputError, match=r"line 10: the rows of table 1 do not sum to 1.*another order"):
        read_uai(HEAD + "0.1 0.3 0.9 0.7", "n.uai")


@pytest.mark.parametrize(("table", "noticed"), [("0.1 0.9 0.33 0.66", False), ("0.1 0 0.3 0", True)])
def test_unnormalised_rows_get_a_warning(run, tmp_path, table, noticed):
    (tmp_path / "n.uai").write_text(HEAD + table)
    assert ("do not sum to 1" in run("infer", tmp_path / "n.uai").stderr) == noticed
