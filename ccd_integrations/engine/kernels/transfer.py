"""Host-to-device copies."""

import numpy as np
import torch
from torch import Tensor


def upload_array(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without waiting for the device's queued work, as a copy from pageable memory would."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
