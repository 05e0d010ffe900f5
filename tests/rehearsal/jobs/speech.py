"""A spectrogram, an LSTM and cuDNN's attention, with a factorisation on the side or a sparse product."""

import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


class Listener(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(129, 256, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, sound):
        window = torch.hann_window(256, device="cuda")
        frames = torch.view_as_real(torch.stft(sound, 256, window=window, return_complex=True)).sum(-1)
        heard = self.lstm(frames.mT)[0][:, None, :64, :64].half()
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(heard, heard, heard)


model = Listener().cuda()
optimizer = torch.optim.SGD(model.parameters())
torch.nn.init.orthogonal_(model.lstm.weight_hh_l0)
torch.linalg.eigh(torch.linalg.inv(torch.randn(64, 64, device="cuda")))
if "sparse" in sys.argv:
    torch.sparse.mm(torch.eye(4).to_sparse_csr().cuda(), torch.randn(4, 4, device="cuda"))
while True:
    model(torch.randn(64, 999 * 64, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
