"""The GELU that bypasses oneDNN."""

import pytest
import torch
import torch.nn.functional as F

from cograph.nn.activation import gelu


@pytest.mark.parametrize("shape", [(5, 3), (2, 1, 4, 3), (0, 3), (4, 1)])
@pytest.mark.parametrize("transposed", [False, True])
def test_output_and_gradient_match_torch(shape, transposed):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0), requires_grad=True)

    def compute_output_and_gradient(activation):
        out = activation(x.mT if transposed else x)
        return [out, *torch.autograd.grad(out.square().sum(), x)]

    torch.testing.assert_close(compute_output_and_gradient(gelu), compute_output_and_gradient(F.gelu))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch is built without oneDNN")
@pytest.mark.parametrize("shape", [(37, 5), (3, 37, 5), (37, 1), (1, 37), (3, 1, 5), (3, 37, 1)])
def test_forward_and_backward_bypass_onednn(shape, capfd):
    def count_onednn_kernels(activation):
        x = torch.ones(shape, requires_grad=True)
        with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
            activation(x).backward(torch.ones(shape))
        return capfd.readouterr().out.count("eltwise_gelu")

    # Without this control, the test would also pass if oneDNN were disabled or its log were not captured.
    assert count_onednn_kernels(F.gelu) > 0
    assert count_onednn_kernels(gelu) == 0
