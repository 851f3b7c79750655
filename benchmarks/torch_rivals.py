"""Time bare training steps of `lstm` (torch.nn) or `pypots` (its GRU-D).

It reads a number of steps from each line of its input, and prints their times.
It imports no Keras, so it runs in a separate environment that has PyPOTS.
"""

import sys
import time

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
x, y = torch.rand(64, 144, 200), torch.arange(64) % 2
if sys.argv[1] == "lstm":
    model = torch.nn.ModuleList(
        [torch.nn.LSTM(200, 309, batch_first=True), torch.nn.Linear(309, 2)]
    )

    def loss() -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model[1](model[0](x)[0][:, -1]), y)
else:
    from pypots.classification import GRUD

    model = GRUD(144, 100, 2, 187, device=device, verbose=False).model.train()
    values, deltas = (half.contiguous() for half in x.chunk(2, dim=-1))
    batch = {"X": values, "X_filledLOCF": values, "deltas": deltas, "y": y}
    batch |= {"missing_mask": (values < 0.1).float(), "empirical_mean": torch.zeros(64, 100)}

    def loss() -> torch.Tensor:
        return model(batch, calc_criterion=True)["loss"]


optimizer = torch.optim.Adam(model.parameters())
for line in sys.stdin:
    times = []
    for _ in range(int(line)):
        start = time.perf_counter()
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        value.item()  # waits for a GPU
        times.append(time.perf_counter() - start)
    print("seconds:", *times, flush=True)
