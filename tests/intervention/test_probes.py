import pytest
import torch

from ccd_integrations.intervention.probes import compute_head_shifts


def test_only_separable_head_is_shifted_by_one_standard_deviation():
    right, wrong = torch.randn(2, 100, 3, 4, generator=torch.Generator().manual_seed(0))
    right[:, 1, 0] += 10
    shifts = compute_head_shifts(right, wrong, 1)
    assert shifts.any(-1).tolist() == [False, True, False]
    assert shifts[1, 0].item() == pytest.approx(torch.cat([right, wrong])[:, 1, 0].std().item(), rel=0.01)
