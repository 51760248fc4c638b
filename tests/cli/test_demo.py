import re
from pathlib import Path

import numpy as np
from matplotlib.image import imread

from nfconstraint import load


def test_the_flow_gives_the_joint_fits_intervals_and_the_gaussian_does_not(command):
    result = command("demo")
    assert result.returncode == 0
    exact, flow, gaussian = (
        np.array(re.findall(r"0\.\d{5}", re.search(f"{label} +0.*", result.stdout)[0]), float)
        for label in ("Exact joint fit", "Flow", "Post-fit Gaussian")
    )
    sigma = (exact[2] - exact[1]) / 2
    assert abs(flow - exact).max() < 0.05 * sigma
    assert abs(gaussian - exact).max() > sigma
    assert load("demo_output/nd_flow.nfm").validation.ress > 0.95
    assert imread("demo_output/far_detector_fit.png").std() > 0.05


def test_an_unusable_folder_is_refused_before_training(refusal):
    Path("taken").write_text("a file")
    assert "taken: File exists" in refusal("demo", "-o", "taken")
    Path("out/nd_flow.nfm").mkdir(parents=True)
    assert "it is a folder" in refusal("demo", "-o", "out")
