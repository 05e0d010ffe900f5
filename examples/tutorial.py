"""A small training script that is slower than it should be. docs/tutorial.md finds out why."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

WORDS = [f"word{number}" for number in range(40_000)]


def build_vocabulary():
    vocabulary = {}
    for word in WORDS:
        vocabulary[word] = len(vocabulary)
    return vocabulary


class Sentences(Dataset):
    def __len__(self):
        return 1600

    def __getitem__(self, index):
        vocabulary = build_vocabulary()
        return [vocabulary[word] for word in WORDS[index : index + 9]]


torch.set_num_threads(1)  # for steady timings on a shared machine
model = nn.Sequential(nn.Embedding(len(WORDS), 8), nn.Flatten(), nn.Linear(8 * 8, len(WORDS)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in DataLoader(Sentences(), batch_size=16, collate_fn=torch.tensor):
    loss = nn.functional.cross_entropy(model(batch[:, :8]), batch[:, 8])  # guess the ninth word
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
