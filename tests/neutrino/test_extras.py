import importlib
import sys

import pytest

from nfconstraint.errors import MissingExtraError

PACKAGE = "nfconstraint.neutrino"


@pytest.mark.parametrize(
    "module", ["studies.oscillation", "studies.near_detector", "oscillation.plots", "density.plots"]
)
def test_without_matplotlib_the_extra_is_named(module, monkeypatch):
    importlib.import_module(name := f"{PACKAGE}.{module}")
    for loaded in list(sys.modules):
        if loaded.startswith((name, f"{PACKAGE}.plotting")):
            monkeypatch.delitem(sys.modules, loaded)
        elif loaded.startswith("matplotlib"):
            monkeypatch.setitem(sys.modules, loaded, None)
    with pytest.raises(MissingExtraError, match=r"nfconstraint\[train\]"):
        importlib.import_module(name)
